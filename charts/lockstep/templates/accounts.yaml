{{- $leases := include "lockstep.leases" . | fromJson }}
{{- range $component := include "lockstep.components" . | fromJsonArray }}
{{- $it := list $ $component }}
{{- $name := include "lockstep.name" $it }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" $.Release.Namespace) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "lockstep.metadata" $it | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lockstep.clusterMetadata" $it | nindent 2 }}
rules:
  {{- include (print "lockstep.rules." $component) $ | nindent 2 }}
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "lockstep.clusterMetadata" $it | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{- toYaml $subjects | nindent 2 }}
{{- with get $leases $component }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ quote .namespace }}
  {{- include "lockstep.clusterMetadata" $it | nindent 2 }}
rules:
  # Creation cannot be limited to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote .name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ quote .namespace }}
  {{- include "lockstep.clusterMetadata" $it | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}
