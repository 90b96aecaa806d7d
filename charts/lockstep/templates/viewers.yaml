{{- if .Values.scheduler.enabled }}
{{- $it := list . "viewer" }}
# What kubectl gang needs. `create` is for the POST of `fit`, which changes nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "lockstep.metadata" $it | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["{{ include "lockstep.name" (list . "scheduler") }}:http"]
    verbs: [get, create]
{{- with .Values.scheduler.viewers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "lockstep.metadata" $it | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "lockstep.name" $it }}}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
