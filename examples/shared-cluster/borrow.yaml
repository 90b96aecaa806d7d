# nlp runs three jobs of 8 GPUs, although its minimum is 8. With their podFailurePolicy, an eviction costs no retry.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-a
  namespace: nlp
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
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-b
  namespace: nlp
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
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-c
  namespace: nlp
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
