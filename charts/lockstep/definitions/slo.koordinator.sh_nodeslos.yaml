# Generated from the types in crates/apis. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeslos.slo.koordinator.sh
spec:
  group: slo.koordinator.sh
  names:
    kind: NodeSLO
    plural: nodeslos
    singular: nodeslo
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.resourceUsedThresholdWithBE.enable
      name: Enabled
      type: boolean
    - jsonPath: .spec.resourceUsedThresholdWithBE.cpuSuppressPolicy
      name: Policy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One node's quality of service.
        properties:
          spec:
            description: The settings of the node's agent.
            properties:
              resourceUsedThresholdWithBE:
                description: The limits on best-effort pods.
                properties:
                  cpuSuppressMinPercent:
                    description: The share that they keep in any case.
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  cpuSuppressPolicy:
                    description: cpuset or cfsQuota.
                    type: string
                  cpuSuppressThresholdPercent:
                    description: The share of the CPUs up to which best-effort pods may fill the node.
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  enable:
                    description: Whether best-effort pods are suppressed and evicted.
                    type: boolean
                  memoryEvictLowerPercent:
                    description: The share down to which they are.
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  memoryEvictThresholdPercent:
                    description: The share of memory in use from which they are evicted.
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
