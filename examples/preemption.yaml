# A gang that evicts pods of lower priority, but only if both of its pods then fit. It needs `enablePreemption`.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: production
value: 10000
---
apiVersion: batch/v1
kind: Job
metadata:
  name: retrain
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # If it is preempted in turn, that does not count as a failure.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    metadata:
      annotations:
        gang.scheduling.koordinator.sh/name: retrain
        gang.scheduling.koordinator.sh/min-available: "2"
    spec:
      schedulerName: koord-scheduler
      priorityClassName: production
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            limits:
              nvidia.com/gpu: 4
