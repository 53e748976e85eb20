# The fields that machine-validity uses, for trying it out. Do not apply this where the real CRD is installed.

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinesets.machine.openshift.io
spec:
  group: machine.openshift.io
  scope: Namespaced
  names:
    kind: MachineSet
    plural: machinesets
    singular: machineset
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - { name: Replicas, type: integer, jsonPath: .spec.replicas }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                replicas: { type: integer, format: int32, default: 1 }
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
