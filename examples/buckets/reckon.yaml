# Start the storage service in server.ts, then: reckon dev --apply sample.yaml
controllers:
  - use: ./buckets.ts
    # The service takes 10 calls a second, and 4 at once.
    settings: { url: "http://127.0.0.1:8090", perSecond: 8, concurrency: 2 }
