# Apply or delete this at any time. While it is installed, each Bucket has a Probe.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: probes.monitoring.example.com }
spec:
  group: monitoring.example.com
  scope: Namespaced
  names: { kind: Probe, plural: probes }
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, required: [url], properties: { url: { type: string } } }
