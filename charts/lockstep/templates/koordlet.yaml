{{- if .Values.koordlet.enabled }}
{{- $it := list $ "koordlet" }}
{{- $values := .Values.koordlet }}
{{- $gates := $values.featureGates }}
{{- $gateSettings := list }}
{{- range $gate, $enabled := $gates }}{{ $gateSettings = append $gateSettings (print $gate "=" $enabled) }}{{ end }}
{{- $devices := or $gates.GPUEnvInject $gates.RDMADeviceInject }}
{{- $hami := and $gates.GPUEnvInject $gates.HamiCoreVGPUMonitor }}
{{- /* Both gates are on unless they are set to false. */}}
{{- $cpusets := or (ne (toString $gates.CPUSetAllocator) "false") (ne (toString $gates.BECPUSuppress) "false") }}
{{- /* Only the proxy enforces Fail. It goes on doing so until a koordlet with Ignore has rewritten koordlet.json. */}}
{{- $installed := lookup "apps/v1" "DaemonSet" .Release.Namespace (include "lockstep.name" $it) }}
{{- $wasFail := contains "--runtime-hooks-failure-policy=Fail" (dig "spec" "template" "spec" "containers" list $installed | toJson) }}
{{- $proxy := or $values.runtimeProxy (eq $values.failurePolicy "Fail") $wasFail }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "lockstep.metadata" $it | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "lockstep.selector" $it | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      {{- /* With this label and this annotation, it can start on a node that refuses containers while it is away. */}}
      {{- $labels := set (include "lockstep.labels" $it | fromYaml) "runtimeproxy.koordinator.sh/skip-hookserver" "true" }}
      {{- $annotations := dict "tolerate-missing-nri-plugins.noderesource.dev" "true" }}
      labels: {{- merge $labels ($values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- merge $annotations ($values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "lockstep.podSpec" $it | nindent 6 }}
      {{- if $gates.OOMScoreAdj }}
      hostPID: true
      {{- end }}
      containers:
        - {{ include "lockstep.container" $it | indent 10 | trim }}
            - --runtime-hooks-failure-policy={{ $values.failurePolicy }}
            - --runtime-hooks-plugin-failure-policy={{ $values.pluginFailurePolicy }}
            - --enable-nri-runtime-hook={{ $values.nri }}
            - --upstream-metric-names={{ $values.upstreamMetricNames }}
            - --feature-gates={{ join "," $gateSettings }}
            - --sys-root-dir=/sys/
            - --dev-root-dir=/host-dev/
            - --var-lib-kubelet-dir=/host-kubelet/
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext:
            # The cgroup files and the NRI socket are root's.
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if $values.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              {{- if $gates.OOMScoreAdj }}
              add: [DAC_OVERRIDE, SYS_RESOURCE]
              {{- else if $hami }}
              add: [DAC_OVERRIDE]
              {{- end }}
            {{- end }}
          volumeMounts:
            - {name: cgroup, mountPath: /host-cgroup}
            {{- if $cpusets }}
            # Has only the socket on which kubelet says which CPUs it has pinned.
            - {name: pod-resources, mountPath: /host-kubelet/pod-resources, readOnly: true}
            {{- end }}
            - {name: socket, mountPath: /host-var-run-koordlet}
            - {name: hook-servers, mountPath: /host-etc-hookserver}
            {{- if $values.nri }}
            - {name: nri, mountPath: /host-var-run/nri, readOnly: true}
            {{- end }}
            {{- if $devices }}
            - {name: dev, mountPath: /host-dev, readOnly: true}
            {{- end }}
            {{- if $hami }}
            - {name: hami, mountPath: /usr/local/vgpu/containers}
            {{- end }}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- if $cpusets }}
        - name: pod-resources
          hostPath: {path: {{ print $values.kubeletDir "/pod-resources" | clean | quote }}, type: DirectoryOrCreate}
        {{- end }}
        {{- range $name, $path := dict "socket" "/var/run/koordlet" "hook-servers" "/etc/runtime/hookserver.d" }}
        - name: {{ $name }}
          {{- if $proxy }}
          hostPath: {path: {{ $path }}, type: DirectoryOrCreate}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
        {{- if $values.nri }}
        - name: nri
          hostPath: {path: /var/run/nri, type: DirectoryOrCreate}
        {{- end }}
        {{- if $devices }}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        {{- end }}
        {{- if $hami }}
        - name: hami
          hostPath: {path: /usr/local/vgpu/containers, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
