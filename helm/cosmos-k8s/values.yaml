airflow:
  # The name of Airflow's Helm release.
  release: airflow
  # Its namespace. Empty: the one that this chart is installed in.
  namespace: ""
  # Only the service accounts that run tasks under these executors get rights.
  executors: [CeleryExecutor, KubernetesExecutor, LocalExecutor]
  # For an Airflow whose service accounts have other names than the official chart gives by default.
  taskServiceAccounts: []
  triggererServiceAccount: ""

pods:
  # Where dbt's pods run. Empty: in Airflow's namespace.
  namespace: ""
  # For a namespace of their own. No upgrade or uninstall deletes it, since it may hold your own Secrets.
  createNamespace: true
  podSecurity: restricted

serviceAccount:
  create: true
  name: dbt
  # For workload identity, such as eks.amazonaws.com/role-arn or iam.gke.io/gcp-service-account.
  annotations: {}
  # The names of Secrets in the pods' namespace.
  imagePullSecrets: []

# A ResourceQuota's `hard`, such as {requests.memory: 32Gi, pods: "40"}. It needs pods.namespace.
quota: {}
# A LimitRange's item for containers, such as {max: {memory: 8Gi}}. It needs pods.namespace.
limitRange: {}

networkPolicy:
  # Refuses every connection to dbt's pods.
  enabled: false
  # Egress rules. If any are given, dbt's pods can reach only these and DNS.
  egress: []

sweeper:
  # Deletes the pods that no task came back for, and with them their Secrets.
  enabled: true
  schedule: "17 * * * *"
  # How long a pod may have been ended, or waiting to start. Until then a retry can still take its results.
  afterHours: 24

# Runs the sweeper and `helm test`: any image with python3.
image: python:3.12-slim
