{{- if .Values.quota }}
{{- if not (include "cosmos.apart" .) }}{{ fail "quota would limit Airflow's own pods too; set pods.namespace." }}{{ end }}
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "cosmos.metadata" (list . "pods") | nindent 2 }}
spec:
  hard: {{ toJson .Values.quota }}
{{- end }}
