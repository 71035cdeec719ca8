apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-settings}
data:
  AIRFLOW__CORE__EXECUTOR: {{ .Values.executor }}
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://{{ .Release.Name }}-api-server:8080/execution/
  AIRFLOW__CORE__FERNET_KEY: {{ .Values.fernetKey }}
  AIRFLOW__API_AUTH__JWT_SECRET: {{ .Values.jwtSecret | quote }}
  {{- with .Values.data.metadataConnection }}
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: {{ .protocol }}://{{ .user }}:{{ .pass }}@{{ .host }}/{{ .db }}
  {{- end }}
  AIRFLOW__KUBERNETES_EXECUTOR__NAMESPACE: {{ .Release.Namespace }}
  AIRFLOW__KUBERNETES_EXECUTOR__POD_TEMPLATE_FILE: /opt/airflow/pod_templates/worker.yaml
  {{- range $section, $options := .Values.config }}
  {{- range $name, $value := $options }}
  AIRFLOW__{{ upper $section }}__{{ upper $name }}: {{ quote $value }}
  {{- end }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-templates}
data:
  worker.yaml: |
    apiVersion: v1
    kind: Pod
    metadata: {name: worker}
    spec:
      serviceAccountName: {{ .Release.Name }}-airflow-worker
      restartPolicy: Never
      {{- include "airflow.volumes" . | nindent 6 }}
      containers:
        - name: base
          {{- include "airflow.container" . | nindent 10 }}
