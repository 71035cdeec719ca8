{{- if .Values.limitRange }}
{{- if not (include "cosmos.apart" .) }}{{ fail "limitRange would limit Airflow's own pods too; set pods.namespace." }}{{ end }}
apiVersion: v1
kind: LimitRange
metadata: {{- include "cosmos.metadata" (list . "pods") | nindent 2 }}
spec:
  limits:
    - {{ merge (dict "type" "Container") .Values.limitRange | toJson }}
{{- end }}
