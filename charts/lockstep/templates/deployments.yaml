{{- range $component, $lease := include "lockstep.leases" . | fromJson }}
{{- $it := list $ $component }}
{{- $values := index $.Values $component }}
{{- $leaseId := print $lease.namespace "/" $lease.name }}
{{- $live := lookup "apps/v1" "Deployment" $.Release.Namespace (include "lockstep.name" $it) }}
{{- $runs := or (dig "spec" "replicas" 0 $live) (dig "status" "replicas" 0 $live) }}
{{- if and $runs (ne $leaseId (dig "metadata" "annotations" "scheduling.lockstep/lease" $leaseId $live)) }}
{{- fail "scheduler.lease cannot change while a scheduler runs, since two would lead; upgrade with scheduler.replicas=0 first" }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "lockstep.metadata" $it | nindent 2 }}
  annotations:
    scheduling.lockstep/lease: {{ $leaseId }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels: {{- include "lockstep.selector" $it | nindent 6 }}
  strategy:
    # A replica that cannot start or lacks a right never replaces one that works.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {{- merge (include "lockstep.labels" $it | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $checksum := dict "checksum/config" (include "lockstep.config" $ | sha256sum) }}
      annotations: {{- merge $checksum ($values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "lockstep.podSpec" $it | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "lockstep.selector" $it | nindent 14 }}
          matchLabelKeys: [pod-template-hash]
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - {{ include "lockstep.container" $it | indent 10 | trim }}
            - --config=/config/config.yaml
            - --leader-elect-resource-namespace={{ $lease.namespace }}
            - --leader-elect-resource-name={{ $lease.name }}
            {{- range $dialect, $enabled := $values.dialects }}
            - --enable-{{ kebabcase $dialect }}={{ $enabled }}
            {{- end }}
            {{- with $values.configMap }}
            - --config-namespace={{ include "lockstep.sloNamespace" $ }}
            - --slo-config-name={{ .name }}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: {{ include "lockstep.name" (list $ "config") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "lockstep.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "lockstep.selector" $it | nindent 6 }}
{{- end }}
