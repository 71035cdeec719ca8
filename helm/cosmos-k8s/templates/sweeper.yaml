{{- if .Values.sweeper.enabled }}
{{- $name := include "cosmos.name" (list . "sweeper") | quote }}
{{- $metadata := include "cosmos.metadata" (list . "sweeper") | nindent 2 }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata }}
{{- include "cosmos.pullSecrets" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ include "cosmos.namespace" . | quote }}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {{- $metadata }}
spec:
  schedule: {{ .Values.sweeper.schedule | quote }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 1800
      template:
        spec:
          serviceAccountName: {{ $name }}
          restartPolicy: Never
          containers:
            - name: sweeper
              command: [python3, -c, {{ .Files.Get "files/sweep.py" | toJson }}, {{ .Values.sweeper.afterHours | quote }}]
              {{- include "cosmos.container" . | nindent 14 }}
{{- end }}
