# The fields that machine-validity uses, for trying it out. Do not apply this where the real CRD is installed.

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.aro.openshift.io
spec:
  group: aro.openshift.io
  scope: Cluster
  names:
    kind: Cluster
    plural: clusters
    singular: cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - { name: MachineValid, type: string, jsonPath: '.status.conditions[?(@.type=="MachineValid")].status' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                operatorflags:
                  type: object
                  additionalProperties: { type: string }
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                operatorVersion: { type: string }
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type]
                    properties:
                      type: { type: string }
                      status: { type: string }
                      reason: { type: string }
                      message: { type: string }
                      lastTransitionTime: { type: string, format: date-time }
