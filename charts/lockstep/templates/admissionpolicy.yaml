{{- if .Values.admissionPolicy.enabled }}
{{- $it := list . "grants" }}
{{- $values := .Values.admissionPolicy }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "lockstep.clusterMetadata" $it | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ append $values.exemptNamespaces .Release.Namespace | uniq | toJson }}
    resourceRules:
      # A status update and a Binding can change a pod's annotations too.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
  matchConditions:
    - name: not-allowed
      expression: >-
        !(request.userInfo.username in {{ toJson $values.allowedUsers }}) &&
        !request.userInfo.groups.exists(group, group in {{ toJson $values.allowedGroups }})
  variables:
    - name: annotations
      expression: >-
        [
          'scheduling.koordinator.sh/resource-status',
          'scheduling.koordinator.sh/device-allocated',
          'koordinator.sh/oom-score-adj',
          'koordinator.sh/oom-score-adj-spec',
          'koordinator.sh/cpuQOS',
          'tolerate-missing-nri-plugins.noderesource.dev',
          'tolerate-missing-nri-plugins.noderesource.dev/pod'
        ] + object.?spec.?containers.orValue([]).map(it, 'tolerate-missing-nri-plugins.noderesource.dev/container.' + it.name)
        + object.?spec.?initContainers.orValue([]).map(it, 'tolerate-missing-nri-plugins.noderesource.dev/container.' + it.name)
    - name: old
      expression: "oldObject == null ? dyn({}) : dyn(oldObject.metadata)"
    - name: changed
      expression: >-
        variables.annotations.filter(key,
          object.metadata.?annotations[?key] != variables.old.?annotations[?key]) +
        ['runtimeproxy.koordinator.sh/skip-hookserver'].filter(key,
          object.metadata.?labels[?key] != variables.old.?labels[?key]) +
        ['koordinator.sh/qosClass'].filter(key,
          (object.metadata.?labels[?key].orValue('') == 'SYSTEM') != (variables.old.?labels[?key].orValue('') == 'SYSTEM'))
  validations:
    - expression: size(variables.changed) == 0
      reason: Forbidden
      messageExpression: >-
        'only those in the admissionPolicy of Lockstep may set, change or remove ' + variables.changed[0]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "lockstep.clusterMetadata" $it | nindent 2 }}
spec:
  policyName: {{ include "lockstep.name" $it }}
  validationActions: [Deny]
{{- end }}
