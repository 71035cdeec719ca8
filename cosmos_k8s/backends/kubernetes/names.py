"""The names, labels and annotations by which a pod of ours is known."""

COLLECTOR = "collector"

MANAGED_BY = {"app.kubernetes.io/managed-by": "cosmos-k8s"}

RUNTIME = "cosmos-k8s/runtime"
JOB = "cosmos-k8s/job"
START_BY = "cosmos-k8s/start-by"  # seconds since the epoch; the runner refuses to start later
LAUNCH_ID = "cosmos-k8s/launch-id"  # tells our own pod from another of the same name
TASK_ID = "cosmos-k8s/task-id"  # in full, which a label may not be
PYTHON = "cosmos-k8s/python"  # of a warm pod, for its visitors
WARM = "cosmos-k8s/warm"  # a label: the pod's shape and slot
KEEP = "cosmos-k8s/keep"  # the user asked to keep it once it has ended


def selector(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in (MANAGED_BY | labels).items())
