{{- $leases := include "lockstep.leases" . | fromJson }}
{{- if and .Values.flowSchema.enabled $leases }}
# Outside kube-system, an account's Lease requests share a queue with its binds, and a large gang could cost the lead.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{- include "lockstep.clusterMetadata" (list . "leases") | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    {{- range $component, $lease := $leases }}
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "lockstep.name" (list $ $component) }}
            namespace: {{ quote $.Release.Namespace }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [{{ quote $lease.namespace }}]
    {{- end }}
{{- end }}
