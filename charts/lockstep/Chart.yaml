apiVersion: v2
name: lockstep
description: Gang scheduling and node QoS for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
# The first release that serves every API in the templates.
kubeVersion: ">=1.30.0-0"
keywords: [gang-scheduling, coscheduling, podgroup, qos]
