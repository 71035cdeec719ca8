{{- define "cosmos.airflowNamespace" -}}
{{ .Values.airflow.namespace | default .Release.Namespace }}
{{- end }}

{{- define "cosmos.namespace" -}}
{{ .Values.pods.namespace | default (include "cosmos.airflowNamespace" .) }}
{{- end }}

{{/* Empty if dbt's pods share Airflow's namespace. */}}
{{- define "cosmos.apart" -}}
{{ if ne (include "cosmos.namespace" .) (include "cosmos.airflowNamespace" .) }}yes{{ end }}
{{- end }}

{{/* Takes the root and a part. A CronJob's name may have 52 characters. */}}
{{- define "cosmos.name" -}}
{{ (first .).Release.Name | trunc 42 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "cosmos.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "cosmos.metadata" -}}
name: {{ include "cosmos.name" . | quote }}
namespace: {{ include "cosmos.namespace" (first .) | quote }}
labels: {{- include "cosmos.labels" (first .) | nindent 2 }}
{{- end }}

{{/* How the official chart starts the names of its service accounts. */}}
{{- define "cosmos.airflowPrefix" -}}
{{- $release := .Values.airflow.release -}}
{{ ternary $release (printf "%s-airflow" $release) (contains "airflow" $release) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Separated by spaces. */}}
{{- define "cosmos.taskAccounts" -}}
{{- $parts := dict "CeleryExecutor" (list "worker") "KubernetesExecutor" (list "worker" "worker-kubernetes") "LocalExecutor" (list "scheduler") -}}
{{- $names := list -}}
{{- range .Values.airflow.executors }}
  {{- range get $parts . }}
    {{- $names = append $names (printf "%s-%s" (include "cosmos.airflowPrefix" $) .) }}
  {{- end }}
{{- end -}}
{{ .Values.airflow.taskServiceAccounts | default $names | uniq | join " " }}
{{- end }}

{{- define "cosmos.triggererAccount" -}}
{{ .Values.airflow.triggererServiceAccount | default (printf "%s-triggerer" (include "cosmos.airflowPrefix" .)) }}
{{- end }}
