{{- if or .Values.scheduler.enabled .Values.controller.enabled }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "lockstep.metadata" (list . "config") | nindent 2 }}
data:
  config.yaml: | {{- include "lockstep.config" . | nindent 4 }}
{{- end }}
