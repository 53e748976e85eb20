apiVersion: core.gardener.cloud/v1beta1
kind: Shoot
metadata:
  name: checkout
  namespace: default
spec:
  seedName: east
  kubernetes:
    version: 1.34.1
