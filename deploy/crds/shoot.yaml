# The fields that shoot-schedule uses, for trying it out. Do not apply this where the real CRD is installed.

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shoots.core.gardener.cloud
spec:
  group: core.gardener.cloud
  scope: Namespaced
  names:
    kind: Shoot
    plural: shoots
    singular: shoot
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - { name: Seed, type: string, jsonPath: .spec.seedName }
        - { name: Operation, type: string, jsonPath: .status.lastOperation.type }
        - { name: State, type: string, jsonPath: .status.lastOperation.state }
        - { name: Progress, type: integer, jsonPath: .status.lastOperation.progress }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                seedName: { type: string }
                hibernation:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    enabled: { type: boolean }
                maintenance:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    confineSpecUpdateRollout: { type: boolean }
                    timeWindow:
                      type: object
                      properties:
                        begin: { type: string }
                        end: { type: string }
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                uid: { type: string }
                technicalID: { type: string }
                seedName: { type: string }
                observedGeneration: { type: integer, format: int64 }
                hibernated: { type: boolean }
                retryCycleStartTime: { type: string, format: date-time }
                gardener:
                  type: object
                  properties:
                    id: { type: string }
                    name: { type: string }
                    version: { type: string }
                lastOperation:
                  type: object
                  properties:
                    type:
                      type: string
                      enum: [Create, Reconcile, Delete, Migrate, Restore]
                    state:
                      type: string
                      enum: [Pending, Processing, Succeeded, Error, Failed, Aborted]
                    progress: { type: integer, format: int32 }
                    description: { type: string }
                    lastUpdateTime: { type: string, format: date-time }
                lastErrors:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      description: { type: string }
                      taskID: { type: string }
                      codes:
                        type: array
                        items: { type: string }
                conditions:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      type: { type: string }
                      status: { type: string }
                      lastUpdateTime: { type: string, format: date-time }
                    required: [type]
                constraints:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      type: { type: string }
                      status: { type: string }
                      lastUpdateTime: { type: string, format: date-time }
                    required: [type]
