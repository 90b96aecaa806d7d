# A gang whose four pods must share one block of the network. It needs `awareNetworkTopology`.
#
# The administrator describes the layers once, under the name `default`.
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: ClusterNetworkTopology
metadata:
  name: default
spec:
  networkTopologySpec:
    - topologyLayer: SpineLayer
      labelKey: [network.topology.nvidia.com/spine]
    - topologyLayer: BlockLayer
      parentTopologyLayer: SpineLayer
      labelKey: [network.topology.nvidia.com/block]
    - topologyLayer: NodeTopologyLayer
      parentTopologyLayer: BlockLayer
---
apiVersion: batch/v1
kind: Job
metadata:
  name: allreduce
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        gang.scheduling.koordinator.sh/name: allreduce
        gang.scheduling.koordinator.sh/min-available: "4"
        gang.scheduling.koordinator.sh/network-topology-spec: |
          {"gatherStrategy": [{"layer": "BlockLayer", "strategy": "MustGather"}]}
    spec:
      schedulerName: koord-scheduler
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            limits:
              nvidia.com/gpu: 4
