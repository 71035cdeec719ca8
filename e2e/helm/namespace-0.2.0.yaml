{{- if and (include "cosmos.apart" .) .Values.pods.createNamespace (ne (include "cosmos.namespace" .) .Release.Namespace) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "cosmos.namespace" . | quote }}
  labels:
    {{- include "cosmos.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: {{ .Values.pods.podSecurity }}
{{- end }}
