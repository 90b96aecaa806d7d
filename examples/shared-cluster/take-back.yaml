# vision asks for its minimum of 8 GPUs.
apiVersion: batch/v1
kind: Job
metadata:
  name: segment
  namespace: vision
  labels:
    scheduling.lockstep/gang: "true"
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    spec:
      schedulerName: koord-scheduler
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits:
              nvidia.com/gpu: 4
