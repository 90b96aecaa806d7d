{{/* The file that the scheduler and the controller read. */}}
{{- define "lockstep.config" -}}
{{- $values := .Values.scheduler }}
{{- $pluginConfig := list (dict "name" "Coscheduling" "args" $values.coscheduling) }}
{{- range $values.pluginConfig }}
{{- if eq .name "Coscheduling" }}
{{- fail "scheduler.pluginConfig cannot configure Coscheduling; use scheduler.coscheduling" }}
{{- end }}
{{- $pluginConfig = append $pluginConfig . }}
{{- end -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  {{- range prepend ($values.extraNames | default list) $values.name | uniq }}
  - schedulerName: {{ quote . }}
    {{- with $values.plugins }}
    plugins: {{- toYaml . | nindent 6 }}
    {{- end }}
    pluginConfig: {{- toYaml $pluginConfig | nindent 6 }}
  {{- end }}
{{- end }}
