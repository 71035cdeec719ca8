"""Plain questions about a pod as the API server returns it."""

from typing import Any

from cosmos_k8s.backends.kubernetes.manifests import Pod


def statuses(pod: Pod) -> dict[str, dict[str, Any]]:
    status = pod.get("status", {})
    return {
        each["name"]: each for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    }


def state(pod: Pod, container: str, name: str) -> dict[str, Any] | None:
    """The details of `waiting`, `running` or `terminated`, if the container is in that state."""
    found: dict[str, Any] | None = statuses(pod).get(container, {}).get("state", {}).get(name)
    return found


def has_run(pod: Pod, container: str) -> bool:
    """The kubelet also reports as terminated a container that it gave up on before starting it."""
    ended = state(pod, container, "terminated")
    return state(pod, container, "running") is not None or bool(ended and ended.get("containerID"))


def has_ended(pod: Pod, base: str) -> bool:
    """Whether dbt is past running in this pod, whatever its other containers do."""
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed") or state(pod, base, "terminated") is not None


def condition(pod: Pod, name: str) -> dict[str, Any]:
    return next((each for each in pod.get("status", {}).get("conditions", ()) if each["type"] == name), {})


def pinned_image(pod: Pod, container: str, requested: str) -> str | None:
    """The image by digest, if it came from a registry. One loaded straight onto a node has no digest to pull by."""
    pulled = statuses(pod).get(container, {}).get("imageID", "").removeprefix("docker-pullable://")
    repository, _, digest = pulled.partition("@")
    name = requested.partition("@")[0]
    if ":" in name.rpartition("/")[2]:
        name = name.rpartition(":")[0]
    return f"{name}@{digest}" if digest and f"/{repository}".endswith(f"/{name}") else None
