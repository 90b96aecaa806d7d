# A gang that runs on what services leave idle. Nodes offer these resources with docs/colocation.md's settings.
apiVersion: batch/v1
kind: Job
metadata:
  name: backfill
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        gang.scheduling.koordinator.sh/name: backfill
        gang.scheduling.koordinator.sh/min-available: "2"
    spec:
      schedulerName: koord-scheduler
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {kubernetes.io/batch-cpu: "250", kubernetes.io/batch-memory: 64Mi}
            limits: {kubernetes.io/batch-cpu: "500", kubernetes.io/batch-memory: 64Mi}
