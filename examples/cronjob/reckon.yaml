# Try it: reckon dev --apply sample.yaml
name: cronjob
controllers:
  - use: ./controller.ts
