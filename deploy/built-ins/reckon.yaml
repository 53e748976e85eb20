# The five built-ins with example settings. deploy/base is generated from this file, and docker-compose.yml runs it.
name: reckon
controllers:
  - use: machine-validity
    settings: { operatorVersion: example }
  - use: node-critical-components
  - use: node-resources
  - use: registry-deployment
    settings:
      registryVersion: 2.6.13.Final
      operatorName: reckon
      images:
        mem: quay.io/apicurio/apicurio-registry-mem:2.6.13.Final
        sql: quay.io/apicurio/apicurio-registry-sql:2.6.13.Final
        kafkasql: quay.io/apicurio/apicurio-registry-kafkasql:2.6.13.Final
  - use: shoot-schedule
    settings: { seedName: east, version: v1.4.0, servedAsCrd: true, flow: ../../examples/shoot-flow/flow.js }
