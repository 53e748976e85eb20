# What `npm start` runs: one controller of your own, and the five built-ins.
controllers:
  - use: ../website/website.ts
  - use: machine-validity
    settings: { operatorVersion: v2 }
  - use: node-resources
    settings: { nodeSelector: { example.com/development: "true" } }
  - use: node-critical-components
    settings: { backoff: 1s }
  - use: shoot-schedule
    settings: { seedName: east, version: v1.4.0, servedAsCrd: true, flow: ../shoot-flow/flow.js }
  - use: registry-deployment
    settings: { registryVersion: 2.6.4, operatorName: reckon, images: { mem: "images.example/registry-mem:2.6.4" } }
