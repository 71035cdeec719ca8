# Shaped like a dbt pod: its account, its restrictions and a native sidecar that shares a folder with it.
apiVersion: v1
kind: Pod
metadata:
  {{- include "cosmos.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  serviceAccountName: {{ .Values.serviceAccount.name | quote }}
  restartPolicy: Never
  activeDeadlineSeconds: 240
  terminationGracePeriodSeconds: 1
  volumes: [{name: work, emptyDir: {}}]
  initContainers:
    - name: sidecar
      restartPolicy: Always
      command: [python3, -c, "import signal; open('/work/sidecar', 'w'); signal.pause()"]
      volumeMounts: [{name: work, mountPath: /work}]
      {{- include "cosmos.container" . | nindent 6 }}
  containers:
    - name: base
      command: [python3, -c, "import os, time\nwhile not os.path.exists('/work/sidecar'): time.sleep(0.1)"]
      volumeMounts: [{name: work, mountPath: /work}]
      {{- include "cosmos.container" . | nindent 6 }}
