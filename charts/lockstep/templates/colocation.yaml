{{- if (.Values.colocation).enabled }}
{{- $it := list $ "colocation" }}
{{- $values := .Values.colocation }}
{{- $namespace := include "lockstep.sloNamespace" . }}
{{- $role := print (include "lockstep.name" $it) "-settings" }}
{{- if $values.configMap.create }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote $values.configMap.name }}
  namespace: {{ quote $namespace }}
  labels: {{- include "lockstep.labels" $it | nindent 4 }}
data:
  {{- range $key, $settings := $values.config }}
  {{ $key }}: | {{- toPrettyJson $settings | nindent 4 }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role }}
  namespace: {{ quote $namespace }}
  labels: {{- include "lockstep.labels" $it | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote $values.configMap.name }}]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role }}
  namespace: {{ quote $namespace }}
  labels: {{- include "lockstep.labels" $it | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "lockstep.name" $it }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
