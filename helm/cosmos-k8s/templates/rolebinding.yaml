{{- range $role, $accounts := dict "tasks" (include "cosmos.taskAccounts" .) "triggerer" (include "cosmos.triggererAccount" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "cosmos.metadata" (list $ $role) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "cosmos.name" (list $ $role) | quote }}}
subjects:
  {{- range splitList " " $accounts }}
  - {kind: ServiceAccount, name: {{ quote . }}, namespace: {{ include "cosmos.airflowNamespace" $ | quote }}}
  {{- end }}
{{- end }}
