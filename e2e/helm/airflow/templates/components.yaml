{{- range list "api-server" "dag-processor" "scheduler" "triggerer" }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $.Release.Name }}-{{ . }}}
spec:
  selector: {matchLabels: {component: {{ . }}}}
  template:
    metadata: {labels: {component: {{ . }}}}
    spec:
      serviceAccountName: {{ $.Release.Name }}-airflow-{{ . }}
      terminationGracePeriodSeconds: 1
      {{- include "airflow.volumes" $ | nindent 6 }}
      containers:
        - name: {{ . }}
          args: {{ eq . "scheduler" | ternary $.Values.scheduler.args (list "airflow" .) | toJson }}
          {{- include "airflow.container" $ | nindent 10 }}
          {{- if eq . "api-server" }}
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          {{- end }}
---
{{- end }}
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}-api-server}
spec:
  selector: {component: api-server}
  ports: [{port: 8080}]
