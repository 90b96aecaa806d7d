# A gang whose three pods need a whole node each. Beside finetune.yaml it waits, and `kubectl gang why distill` says why.
apiVersion: batch/v1
kind: Job
metadata:
  name: distill
  labels:
    scheduling.lockstep/gang: "true"
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    spec:
      schedulerName: koord-scheduler
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            limits:
              nvidia.com/gpu: 8
