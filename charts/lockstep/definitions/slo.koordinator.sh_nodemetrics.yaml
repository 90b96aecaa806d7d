# Generated from the types in crates/apis. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodemetrics.slo.koordinator.sh
spec:
  group: slo.koordinator.sh
  names:
    kind: NodeMetric
    plural: nodemetrics
    singular: nodemetric
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodeMetric.nodeUsage.resources.cpu
      name: CPU
      type: string
    - jsonPath: .status.nodeMetric.nodeUsage.resources.memory
      name: Memory
      type: string
    - jsonPath: .status.updateTime
      name: Reported
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What one node and its pods use.
        properties:
          spec:
            description: What to collect.
            properties:
              metricCollectPolicy:
                description: How often, and over what time.
                properties:
                  aggregateDurationSeconds:
                    description: The window of the averages, 60 at least.
                    type: integer
                  nodeAggregatePolicy:
                    description: The windows of the percentiles.
                    properties:
                      durations:
                        description: Such as 5m.
                        items:
                          type: string
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  nodeMemoryCollectPolicy:
                    enum:
                    - usageWithoutPageCache
                    - usageWithHotPageCache
                    - usageWithPageCache
                    type: string
                  reportIntervalSeconds:
                    description: The time between reports, 30 at least.
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: The node's last report.
            properties:
              hostApplicationMetric:
                description: Each host application's use.
                items:
                  description: An application.
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                    priority:
                      type: string
                    qos:
                      type: string
                    usage:
                      description: Its average.
                      properties:
                        resources:
                          additionalProperties:
                            x-kubernetes-int-or-string: true
                          type: object
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              nodeMetric:
                description: The node's use.
                properties:
                  aggregatedNodeUsages:
                    description: The whole node's statistics.
                    items:
                      description: One window.
                      properties:
                        duration:
                          type: string
                        usage:
                          additionalProperties:
                            description: The avg, p50, p90, p95 or p99.
                            properties:
                              resources:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                type: object
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: object
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  aggregatedSystemUsages:
                    description: Those of the system's part.
                    items:
                      description: One window.
                      properties:
                        duration:
                          type: string
                        usage:
                          additionalProperties:
                            description: The avg, p50, p90, p95 or p99.
                            properties:
                              resources:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                type: object
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: object
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  nodeUsage:
                    description: The whole node's average.
                    properties:
                      resources:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  systemUsage:
                    description: The part that neither pods nor host applications account for.
                    properties:
                      resources:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              podsMetric:
                description: Each pod's use.
                items:
                  description: A pod.
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                    podUsage:
                      description: Its average.
                      properties:
                        resources:
                          additionalProperties:
                            x-kubernetes-int-or-string: true
                          type: object
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    priority:
                      type: string
                    qos:
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              updateTime:
                description: When the node reported.
                format: date-time
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources:
      status: {}
