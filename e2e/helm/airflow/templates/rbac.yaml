{{- range list "api-server" "dag-processor" "scheduler" "triggerer" "worker" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $.Release.Name }}-airflow-{{ . }}}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ .Release.Name }}-pod-launcher-role}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, get, patch, watch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ .Release.Name }}-pod-launcher-rolebinding}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-pod-launcher-role}
subjects:
  {{- range list "scheduler" "triggerer" "worker" }}
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-airflow-{{ . }}, namespace: {{ $.Release.Namespace }}}
  {{- end }}
