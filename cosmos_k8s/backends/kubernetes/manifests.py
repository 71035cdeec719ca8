"""Turns the pod that a user's settings describe into one that runs a job. A default fills only what was left unset."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from kubernetes.utils import parse_quantity

from cosmos_k8s.backends.kubernetes import names
from cosmos_k8s.backends.kubernetes.payload import Payload, bootstrap, runtime_archive, secret_name
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.protocol import layout

Pod = dict[str, Any]

# dbt on a project of a thousand models stays under this. There is no default limit: a Python model may need any amount.
_REQUESTS = {"cpu": "250m", "memory": "384Mi"}
_COLLECTOR_REQUESTS = {"cpu": "10m", "memory": "32Mi"}
_COLLECTOR_LIMITS = {"cpu": "200m", "memory": "64Mi"}
_NO_EVICTION = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
# For images that would run as root. Others keep their own user, and OpenShift assigns one.
FALLBACK_USER = 65532
NO_IMAGE = "No image is set; give ExecutionConfig(image=...) an image that has dbt and the project."


@dataclass(frozen=True)
class Shape:
    """What the operator decides about a pod, beyond the user's settings."""

    base: str  # the name of dbt's container
    python: str
    entrypoint: tuple[str, ...]
    deadline_seconds: int
    annotations: dict[str, str]
    image: str | None = None  # pinned by prepare
    user: int | None = None
    memory: str | None = None  # raised after an out-of-memory kill
    idle_seconds: int | None = None  # set for a warm pod, which serves many jobs and needs no collector


def complete_pod(drafted: Pod, shape: Shape, payload: Payload) -> Pod:
    pod = deepcopy(drafted)
    metadata, spec, base = pod["metadata"], pod["spec"], container(pod, shape.base)
    if not base.get("image"):
        raise ConfigError(NO_IMAGE)

    metadata["labels"] = metadata.get("labels", {}) | names.MANAGED_BY
    ours = shape.annotations | {names.RUNTIME: runtime_archive()}
    if shape.idle_seconds:
        ours[names.PYTHON] = shape.python
    if payload.inline_job:
        ours[names.JOB] = payload.inline_job
    hints = _NO_EVICTION | {"kubectl.kubernetes.io/default-container": shape.base}
    metadata["annotations"] = hints | metadata.get("annotations", {}) | ours
    spec.setdefault("automountServiceAccountToken", False)
    spec.setdefault("enableServiceLinks", False)
    spec.setdefault("activeDeadlineSeconds", shape.deadline_seconds)

    base["image"] = shape.image or base["image"]
    program = [bootstrap("warm.server"), str(shape.idle_seconds)] if shape.idle_seconds else [bootstrap("runner")]
    base["command"] = [*shape.entrypoint, shape.python, "-c", *program]
    base.pop("args", None)
    _size(base, shape.memory)
    _secure(spec, base, shape.user)
    _mount(pod, base, payload)
    if not shape.idle_seconds:
        spec["initContainers"] = [*spec.get("initContainers", ()), _collector(base, shape.python)]
    return pod


def container(pod: Pod, name: str) -> dict[str, Any]:
    found: dict[str, Any] = next(each for each in pod["spec"]["containers"] if each["name"] == name)
    return found


def more_memory(limit: str, cap: str) -> str | None:
    """Twice the limit, but no more than the cap. None if the cap is reached."""
    raised = min(2 * parse_quantity(limit), parse_quantity(cap))
    return f"{int(raised / 2**20)}Mi" if raised >= parse_quantity(limit) + 2**20 else None


def _size(base: dict[str, Any], memory: str | None) -> None:
    resources = base.setdefault("resources", {})
    limits = resources.get("limits", {})
    # Kubernetes makes a missing request equal to the limit.
    defaults = {name: limits.get(name, amount) for name, amount in _REQUESTS.items()}
    resources["requests"] = defaults | resources.get("requests", {})
    if memory:
        resources["requests"]["memory"] = limits["memory"] = memory
        resources["limits"] = limits


def _secure(spec: dict[str, Any], base: dict[str, Any], user: int | None) -> None:
    """Pod Security "restricted", and a read-only root."""
    shared, own = spec.setdefault("securityContext", {}), base.setdefault("securityContext", {})
    shared.setdefault("seccompProfile", {"type": "RuntimeDefault"})
    if user:
        own.setdefault("runAsUser", user)
    if own.get("runAsUser", shared.get("runAsUser")) != 0 and "runAsNonRoot" not in shared:
        own.setdefault("runAsNonRoot", True)
    own.setdefault("readOnlyRootFilesystem", True)
    if not own.get("privileged"):
        own.setdefault("allowPrivilegeEscalation", False)
        own.setdefault("capabilities", {"drop": ["ALL"]})


def _mount(pod: Pod, base: dict[str, Any], payload: Payload) -> None:
    secrets = [secret_name(pod["metadata"]["name"], index) for index in range(len(payload.secrets))]
    sources: list[Any] = [{"secret": {"name": name}} for name in (payload.existing_secret, *secrets) if name]
    if payload.inline_job:
        sources.append({"downwardAPI": _annotations({f"{layout.JOB_PART}00": names.JOB})})
    facts = _annotations({"runtime": names.RUNTIME, "start-by": names.START_BY})
    facts["items"].append({"path": "uid", "fieldRef": {"fieldPath": "metadata.uid"}})
    volumes: dict[str, dict[str, Any]] = {
        layout.PAYLOAD_DIR: {"downwardAPI": facts},
        layout.WORK_DIR: {"emptyDir": {}},
        layout.SECRET_DIR: {"projected": {"sources": sources}},
        layout.PRIVATE_DIR: {"emptyDir": {"medium": "Memory"}},
    }
    if payload.cache_secrets:
        optional = [{"secret": {"name": name, "optional": True}} for name in payload.cache_secrets]
        volumes[layout.CACHE_DIR] = {"projected": {"sources": optional}}
    mounts = base.setdefault("volumeMounts", [])
    if not any(mount["mountPath"].rstrip("/") == "/tmp" for mount in mounts):
        volumes["/tmp"] = {"emptyDir": {}}
    for path, source in volumes.items():
        pod["spec"].setdefault("volumes", []).append({"name": _volume(path), **source})
        mounts.append({"name": _volume(path), "mountPath": path})


def _collector(base: dict[str, Any], python: str) -> dict[str, Any]:
    """It has a limit wherever dbt has one, as quotas demand, and keeps the pod's quality-of-service class."""
    requests, limits = base["resources"]["requests"], base["resources"].get("limits", {})
    own_limits = {name: amount for name, amount in _COLLECTOR_LIMITS.items() if name in limits}
    guaranteed = all(limits.get(name) == requests[name] for name in _REQUESTS)
    return {
        "name": names.COLLECTOR,
        "restartPolicy": "Always",
        "command": [python, "-I", "-S", "-c", bootstrap("collector")],
        "resources": {"requests": own_limits if guaranteed else _COLLECTOR_REQUESTS, "limits": own_limits},
        "volumeMounts": [{"name": _volume(path), "mountPath": path} for path in (layout.PAYLOAD_DIR, layout.WORK_DIR)],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **{key: base[key] for key in ("image", "imagePullPolicy", "securityContext") if key in base},
    }


def _annotations(files: dict[str, str]) -> dict[str, Any]:
    items = [{"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}} for path, key in files.items()]
    return {"items": items}


def _volume(path: str) -> str:
    return f"cosmos-{path.rpartition('/')[2]}"
