"""Plain questions about a pod as the API server returns it. Where no container is named, dbt's is meant."""

import time
from datetime import datetime
from typing import Any

from cosmos_k8s.backends.kubernetes import names

Pod = dict[str, Any]

# Until then, the task that made a pod may still come back for its results.
_STRAY_AGE_SECONDS = 24 * 3600
_STATUS_LAG_SECONDS = 60


def name(pod: Pod) -> str:
    return str(pod["metadata"]["name"])


def annotation(pod: Pod, key: str) -> str | None:
    found: str | None = pod["metadata"].get("annotations", {}).get(key)
    return found


def base(pod: Pod) -> str:
    return annotation(pod, names.BASE) or str(pod["spec"]["containers"][0]["name"])


def container(pod: Pod, wanted: str | None = None) -> dict[str, Any]:
    found: dict[str, Any] = next(each for each in pod["spec"]["containers"] if each["name"] == (wanted or base(pod)))
    return found


def is_warm(pod: Pod) -> bool:
    return names.WARM in pod["metadata"].get("labels", {})


def statuses(pod: Pod) -> dict[str, dict[str, Any]]:
    status = pod.get("status", {})
    return {
        each["name"]: each for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    }


def state(pod: Pod, kind: str, of: str | None = None) -> dict[str, Any] | None:
    """The details of `waiting`, `running` or `terminated`, if the container is in that state."""
    found: dict[str, Any] | None = statuses(pod).get(of or base(pod), {}).get("state", {}).get(kind)
    return found


def has_run(pod: Pod, of: str | None = None) -> bool:
    """A container of which the kubelet has lost track counts, since it may have."""
    earlier = statuses(pod).get(of or base(pod), {}).get("lastState", {}).get("terminated")
    return state(pod, "running", of) is not None or bool(state(pod, "terminated", of) or earlier)


def may_have_run(pod: Pod) -> bool:
    """Only the kubelet's last word proves that a pod on a node never started. The control plane fails pods too."""
    by_kubelet = condition(pod, "DisruptionTarget").get("reason") != "DeletionByPodGC"
    never_will = pod.get("status", {}).get("phase") == "Failed" and by_kubelet
    return has_run(pod) or ("nodeName" in pod["spec"] and not never_will)


def has_ended(pod: Pod) -> bool:
    """Whether dbt is past running in this pod, whatever its other containers do."""
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed") or state(pod, "terminated") is not None


def is_too_late(pod: Pod) -> bool:
    """Whether its runner would refuse to start."""
    return not has_run(pod) and time.time() > float(annotation(pod, names.START_BY) or "inf") + _STATUS_LAG_SECONDS


def is_disposable(pod: Pod) -> bool:
    return not (annotation(pod, names.KEEP) and has_ended(pod)) and "deletionTimestamp" not in pod["metadata"]


def is_stray(pod: Pod) -> bool:
    age = time.time() - datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp()
    return age > _STRAY_AGE_SECONDS if has_ended(pod) else is_too_late(pod)


def condition(pod: Pod, kind: str) -> dict[str, Any]:
    return next((each for each in pod.get("status", {}).get("conditions", ()) if each["type"] == kind), {})


def image_digest(pod: Pod) -> str | None:
    """The image by digest, if it came from a registry. One loaded straight onto a node has no digest to pull by."""
    pulled = statuses(pod).get(base(pod), {}).get("imageID", "").removeprefix("docker-pullable://")
    repository, _, digest = pulled.partition("@")
    wanted = container(pod)["image"].partition("@")[0]
    if ":" in wanted.rpartition("/")[2]:
        wanted = wanted.rpartition(":")[0]
    return f"{wanted}@{digest}" if digest and f"/{repository}".endswith(f"/{wanted}") else None
