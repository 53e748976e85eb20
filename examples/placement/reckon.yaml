# reckon dev --apply sample.yaml
fleets:
  spokes:
    secrets: { namespace: fleet, labels: role=spoke, key: kubeconfig }
controllers:
  - use: ./placement.ts
