# Generated from the types in crates/apis. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-sigs/scheduler-plugins/pull/50
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  names:
    kind: PodGroup
    plural: podgroups
    shortNames:
    - pg
    - pgs
    singular: podgroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.minMember
      name: MinMember
      type: integer
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.succeeded
      name: Succeeded
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A group of pods that start together or not at all.
        properties:
          spec:
            description: >-
              Pods that start together or not at all. They join with the label
              `scheduling.x-k8s.io/pod-group`.
            properties:
              minMember:
                description: How many pods must start together.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              minResources:
                additionalProperties:
                  pattern: >-
                    ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                  x-kubernetes-int-or-string: true
                description: The room that the whole job needs, pods that do not exist yet included.
                type: object
              scheduleTimeoutSeconds:
                description: >-
                  How long room may be kept for the group. Absent or 0 takes the scheduler's
                  default.
                format: int32
                nullable: true
                type: integer
            type: object
          status:
            description: What the group's pods are doing.
            nullable: true
            properties:
              failed:
                description: How many of its pods have failed.
                format: int32
                nullable: true
                type: integer
              occupiedBy:
                description: The owners of its pods, as namespace/name.
                nullable: true
                type: string
              phase:
                description: Where the group is in its life.
                nullable: true
                type: string
              running:
                description: How many of its pods are running.
                format: int32
                nullable: true
                type: integer
              scheduleStartTime:
                description: When it first had enough pods to be scheduled.
                format: date-time
                nullable: true
                type: string
              succeeded:
                description: How many of its pods have succeeded.
                format: int32
                nullable: true
                type: integer
            type: object
        title: SchedulerPluginsPodGroup
        type: object
    served: true
    storage: true
    subresources:
      status: {}
