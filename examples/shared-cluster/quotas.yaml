# Four teams on 32 GPUs. A quota that has the name of its namespace takes that namespace's pods.
#
# nlp and vision lend to each other before they lend to anybody else.
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: research
  namespace: kube-system
  labels:
    quota.scheduling.koordinator.sh/is-parent: "true"
spec:
  min: {nvidia.com/gpu: 16}
  max: {nvidia.com/gpu: 32}
---
apiVersion: v1
kind: Namespace
metadata:
  name: nlp
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: nlp
  namespace: nlp
  labels:
    quota.scheduling.koordinator.sh/parent: research
  annotations:
    scheduling.lockstep/allowed-namespaces: nlp
spec:
  min: {nvidia.com/gpu: 8}
  max: {nvidia.com/gpu: 32}
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: vision
  namespace: vision
  labels:
    quota.scheduling.koordinator.sh/parent: research
  annotations:
    scheduling.lockstep/allowed-namespaces: vision
spec:
  min: {nvidia.com/gpu: 8}
  max: {nvidia.com/gpu: 32}
---
# analytics never gets more than half of the cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: analytics
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: analytics
  namespace: analytics
  annotations:
    scheduling.lockstep/allowed-namespaces: analytics
spec:
  min: {nvidia.com/gpu: 8}
  max: {nvidia.com/gpu: 16}
---
# serving does not lend to the other teams, so it need not wait for their pods to exit.
apiVersion: v1
kind: Namespace
metadata:
  name: serving
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: serving
  namespace: serving
  labels:
    quota.scheduling.koordinator.sh/allow-lent-resource: "false"
  annotations:
    scheduling.lockstep/allowed-namespaces: serving
spec:
  min: {nvidia.com/gpu: 8}
  max: {nvidia.com/gpu: 16}
