# The fields that registry-deployment uses, for trying it out. Do not apply this where the real CRD is installed.

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apicurioregistries.registry.apicur.io
spec:
  group: registry.apicur.io
  scope: Namespaced
  names:
    kind: ApicurioRegistry
    plural: apicurioregistries
    singular: apicurioregistry
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - { name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status' }
        - { name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                configuration:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    persistence: { type: string }
                deployment:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    image: { type: string }
                    replicas: { type: integer, format: int32 }
                    affinity: { type: object, x-kubernetes-preserve-unknown-fields: true }
                    imagePullSecrets:
                      type: array
                      items:
                        type: object
                        properties:
                          name: { type: string }
                    metadata:
                      type: object
                      properties:
                        labels:
                          type: object
                          additionalProperties: { type: string }
                        annotations:
                          type: object
                          additionalProperties: { type: string }
                    tolerations:
                      type: array
                      items:
                        type: object
                        properties:
                          key: { type: string }
                          operator: { type: string }
                          value: { type: string }
                          effect: { type: string }
                          tolerationSeconds: { type: integer, format: int64 }
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: { type: string }
                      status: { type: string }
                      reason: { type: string }
                      message: { type: string }
                      lastTransitionTime: { type: string, format: date-time }
                managedResources:
                  type: array
                  items:
                    type: object
                    properties:
                      kind: { type: string }
                      name: { type: string }
                      namespace: { type: string }
