controllers:
  - use: shoot-schedule
    settings: { seedName: east, version: v1.4.0, servedAsCrd: true, flow: ./flow.js }
