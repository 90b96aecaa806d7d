# For `--config`: a profile that spreads pods, one that packs GPUs, and two under the names that job operators force.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: koord-scheduler
    plugins:
      multiPoint:
        enabled:
          - name: Coscheduling
    pluginConfig:
      - name: Coscheduling
        args:
          defaultTimeout: 300s
          enablePreemption: true
          awareNetworkTopology: true
  - schedulerName: gpu-packer
    plugins:
      multiPoint:
        enabled:
          - name: Coscheduling
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
            resources:
              - name: nvidia.com/gpu
                weight: 1
  - schedulerName: scheduler-plugins-scheduler
  - schedulerName: volcano
