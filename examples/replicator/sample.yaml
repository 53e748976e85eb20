apiVersion: v1
kind: Namespace
metadata: { name: platform }
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: { tier: web }
  annotations: { example.com/accepts-secrets-from: platform }
---
apiVersion: v1
kind: Secret
metadata:
  name: registry-login
  namespace: platform
  annotations: { example.com/replicable: "true" }
stringData: { token: not-a-real-token }
---
apiVersion: example.com/v1
kind: SecretReplication
metadata: { name: registry-login, namespace: platform }
spec:
  secretName: registry-login
  namespaceSelector:
    matchLabels: { tier: web }
    matchExpressions: [{ key: sandbox, operator: DoesNotExist }]
