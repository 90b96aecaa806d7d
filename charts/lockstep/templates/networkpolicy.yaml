{{- if .Values.networkPolicy.enabled }}
# kubelet's probes come from the pod's own node, which no policy blocks.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "lockstep.metadata" (list . "ingress") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "lockstep.releaseSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule without peers would admit everyone. */}}
  {{- with .Values.networkPolicy.from }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - {port: http, protocol: TCP}
  {{- end }}
{{- end }}
