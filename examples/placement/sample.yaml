apiVersion: example.com/v1
kind: Placement
metadata:
  name: settings
  namespace: default
spec:
  data:
    log-level: info
