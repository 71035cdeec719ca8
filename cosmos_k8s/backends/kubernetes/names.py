"""The names, labels and annotations by which a pod of ours is known."""

COLLECTOR = "collector"

MANAGED_BY = {"app.kubernetes.io/managed-by": "cosmos-k8s"}

# Labels.
AIRFLOW = "cosmos-k8s/airflow"  # tells apart the Airflows that share a namespace
WARM = "cosmos-k8s/warm"  # the pod's kind, and its number among those of that kind
WRITES = "cosmos-k8s/writes"  # the name part of its one claim, or MANY
MANY = "many"

# Annotations.
CLAIMS = "cosmos-k8s/claims"
RUNTIME = "cosmos-k8s/runtime"
VERSION = "cosmos-k8s/version"  # of the protocol
START_BY = "cosmos-k8s/start-by"  # seconds since the epoch; the runner refuses to start later
LAUNCH_ID = "cosmos-k8s/launch-id"  # tells our own pod from another of the same name
TASK_ID = "cosmos-k8s/task-id"  # in full, which a label may not be; for a warm pod, prepare's
BASE = "cosmos-k8s/container"  # dbt's
PYTHON = "cosmos-k8s/python"  # in that container
BY_EXEC = "cosmos-k8s/request-by-exec"  # it has no Secret for its request
KEEP = "cosmos-k8s/keep"  # the user asked to keep it once it has ended


def selector(labels: dict[str, str], *keys: str) -> str:
    """For the pods that this Airflow made, with the same values of these labels."""
    airflow = f"{AIRFLOW}={labels[AIRFLOW]}" if AIRFLOW in labels else f"!{AIRFLOW}"
    return ",".join([of_any_airflow(airflow), *(f"{key}={labels[key]}" for key in keys)])


def of_any_airflow(requirement: str) -> str:
    return ",".join([*(f"{key}={value}" for key, value in MANAGED_BY.items()), requirement])
