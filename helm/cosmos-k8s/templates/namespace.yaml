{{- /* Users keep their own Secrets in the namespace, so Helm must never delete it. */}}
{{- $name := include "cosmos.namespace" . }}
{{- $levels := dict }}

{{- /*
Chart 0.2.0 did not mark its namespace to be kept. Helm deletes what an upgrade no longer renders, so such a namespace
is rendered once more, with the mark. Listing namespaces takes a right that a namespace's owner lacks, so it is done
only if the release's Role has to move, and not from the release's own namespace.
*/}}
{{- if .Release.IsUpgrade }}
  {{- $role := include "cosmos.name" (list . "tasks") }}
  {{- $earlier := list }}
  {{- if lookup "rbac.authorization.k8s.io/v1" "Role" $name $role }}
    {{- if ne $name .Release.Namespace }}{{ $earlier = list (lookup "v1" "Namespace" "" $name) }}{{ end }}
  {{- else if not (lookup "rbac.authorization.k8s.io/v1" "Role" .Release.Namespace $role) }}
    {{- $earlier = (lookup "v1" "Namespace" "" "").items }}
  {{- end }}
  {{- range $earlier }}
    {{- $notes := .metadata.annotations | default dict }}
    {{- $owner := list (get $notes "meta.helm.sh/release-namespace") (get $notes "meta.helm.sh/release-name") }}
    {{- if and (deepEqual $owner (list $.Release.Namespace $.Release.Name)) (ne (get $notes "helm.sh/resource-policy") "keep") }}
      {{- $_ := set $levels .metadata.name (get .metadata.labels "pod-security.kubernetes.io/enforce" | default $.Values.pods.podSecurity) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if and (include "cosmos.apart" .) .Values.pods.createNamespace (ne $name .Release.Namespace) }}
  {{- $_ := set $levels $name .Values.pods.podSecurity }}
{{- end }}
{{- range $namespace, $level := $levels }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    {{- include "cosmos.labels" $ | nindent 4 }}
    pod-security.kubernetes.io/enforce: {{ $level }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
