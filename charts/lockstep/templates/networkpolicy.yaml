{{- if .Values.networkPolicy.enabled }}
# kubelet's probes come from the pod's own node, which no policy blocks.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "lockstep.metadata" (list . "ingress") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "lockstep.releaseSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # No selector matches the API server. This port shows nothing to those whom it does not know.
    - ports:
        - {port: 10250, protocol: TCP}
    {{- /* A rule without peers would admit everyone. */}}
    {{- with .Values.networkPolicy.from }}
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - {port: http, protocol: TCP}
    {{- end }}
{{- end }}
