# For `--config`: a profile that lets gangs preempt, one that spreads GPU pods too, and two under the names that job operators force.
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
  - schedulerName: spreader
    plugins:
      multiPoint:
        enabled:
          - name: Coscheduling
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: LeastAllocated
  - schedulerName: scheduler-plugins-scheduler
  - schedulerName: volcano
