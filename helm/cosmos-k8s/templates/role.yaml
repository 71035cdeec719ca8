apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "cosmos.metadata" (list . "tasks") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
# The triggerer follows a deferred task's pod, and deletes it if the task is cancelled.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "cosmos.metadata" (list . "triggerer") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
