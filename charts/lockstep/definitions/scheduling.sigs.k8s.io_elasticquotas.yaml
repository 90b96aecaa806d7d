# Generated from the types in crates/apis. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-sigs/scheduler-plugins/pull/52
  name: elasticquotas.scheduling.sigs.k8s.io
spec:
  group: scheduling.sigs.k8s.io
  names:
    kind: ElasticQuota
    plural: elasticquotas
    singular: elasticquota
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A team's part of the cluster.
        properties:
          spec:
            description: The least and the most that the queue's pods get together.
            properties:
              max:
                additionalProperties:
                  pattern: >-
                    ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                  x-kubernetes-int-or-string: true
                description: What it never exceeds. A resource that is not named is unlimited.
                type: object
              min:
                additionalProperties:
                  pattern: >-
                    ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                  x-kubernetes-int-or-string: true
                description: >-
                  What it gets before anything is divided by weight. It lends what it does not
                  use.
                type: object
            type: object
          status:
            description: What the queue's pods take.
            nullable: true
            properties:
              used:
                additionalProperties:
                  pattern: >-
                    ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                  x-kubernetes-int-or-string: true
                description: The requests of those that have a node.
                type: object
            type: object
        title: ElasticQuota
        type: object
    served: true
    storage: true
