{{- range $component := include "lockstep.components" . | fromJsonArray }}
{{- $it := list $ $component }}
---
# Headless, since it only serves to find the pods: each has metrics of its own.
apiVersion: v1
kind: Service
metadata: {{- include "lockstep.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "lockstep.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: {{ include "lockstep.port" $component }}, targetPort: http}
{{- end }}
