{{- define "airflow.container" -}}
image: {{ .Values.images.airflow.repository }}:{{ .Values.images.airflow.tag }}
envFrom: [{configMapRef: {name: {{ .Release.Name }}-settings}}]
volumeMounts:
  - {name: dags, mountPath: /opt/airflow/dags}
  - {name: logs, mountPath: /opt/airflow/logs}
  - {name: templates, mountPath: /opt/airflow/pod_templates}
{{- end }}

{{- define "airflow.volumes" -}}
volumes:
  - {name: dags, persistentVolumeClaim: {claimName: {{ .Values.dags.persistence.existingClaim }}}}
  - {name: logs, persistentVolumeClaim: {claimName: {{ .Values.logs.persistence.existingClaim }}}}
  - {name: templates, configMap: {name: {{ .Release.Name }}-templates}}
{{- end }}
