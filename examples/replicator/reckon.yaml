# reckon dev --apply sample.yaml
controllers:
  - use: ./replicator.ts
    settings: { namespaces: [platform, security] }
