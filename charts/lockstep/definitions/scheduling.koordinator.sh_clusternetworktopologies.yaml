# Generated from the types in crates/apis. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusternetworktopologies.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  names:
    kind: ClusterNetworkTopology
    plural: clusternetworktopologies
    singular: clusternetworktopology
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The layers of the cluster's network. Only the object named default counts.
        properties:
          spec:
            description: The layers of the network, and the node labels that say where in them a node is.
            properties:
              networkTopologySpec:
                description: One chain of layers, which ends in NodeTopologyLayer.
                items:
                  properties:
                    labelKey:
                      description: The node labels that can name a node's domain in this layer.
                      items:
                        type: string
                      nullable: true
                      type: array
                    parentTopologyLayer:
                      description: The layer above it. The highest has none.
                      nullable: true
                      type: string
                    topologyLayer:
                      description: The layer's name.
                      type: string
                  required:
                  - topologyLayer
                  type: object
                type: array
            required:
            - networkTopologySpec
            type: object
          status:
            description: The domains that the nodes' labels make.
            nullable: true
            properties:
              detailStatus:
                default: []
                description: Every domain above the nodes, depth first and by name.
                items:
                  description: One domain.
                  properties:
                    childTopologyLayer:
                      description: The layer below it, unless that is the nodes.
                      type: string
                    childTopologyNames:
                      description: Its domains in that layer.
                      items:
                        type: string
                      type: array
                    nodeNum:
                      description: How many nodes it has.
                      format: int32
                      type: integer
                    parentTopologyInfo:
                      description: The domain above it.
                      nullable: true
                      properties:
                        topologyLayer:
                          description: The layer.
                          type: string
                        topologyName:
                          description: The name, which is empty for the whole cluster.
                          type: string
                      required:
                      - topologyLayer
                      - topologyName
                      type: object
                    topologyInfo:
                      description: The domain itself.
                      properties:
                        topologyLayer:
                          description: The layer.
                          type: string
                        topologyName:
                          description: The name, which is empty for the whole cluster.
                          type: string
                      required:
                      - topologyLayer
                      - topologyName
                      type: object
                  required:
                  - nodeNum
                  - topologyInfo
                  type: object
                type: array
            type: object
        required:
        - spec
        title: ClusterNetworkTopology
        type: object
    served: true
    storage: true
    subresources:
      status: {}
