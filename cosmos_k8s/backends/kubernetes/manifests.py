"""Turns the pod that a user's settings describe into one that runs a job. A default fills only what was left unset."""

from typing import Any

from kubernetes.utils import parse_quantity

from cosmos_k8s.backends.bundle import NO_IMAGE, bootstrap, runtime_archive
from cosmos_k8s.backends.kubernetes import names, status
from cosmos_k8s.backends.kubernetes.status import Pod
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.execution.backend import Container
from cosmos_k8s.execution.retry import FALLBACK_USER
from cosmos_k8s.execution.spec import PodSettings
from cosmos_k8s.protocol import layout
from cosmos_k8s.protocol.requests import VERSION

# dbt on a project of a thousand models stays under this. There is no default limit: a Python model may need any amount.
_REQUESTS = {"cpu": "250m", "memory": "384Mi"}
_COLLECTOR_REQUESTS = {"cpu": "10m", "memory": "32Mi"}
_COLLECTOR_LIMITS = {"cpu": "200m", "memory": "64Mi"}
_NO_EVICTION = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
_DEFAULT_MEMORY_GROWTH = 4


def complete_pod(pod: Pod, settings: PodSettings, task_id: str, secrets: int = 0, idle_seconds: int = 0) -> Pod:
    """Fill in a copy of the settings' manifest. It owns this many Secrets. With `idle_seconds` it is a warm pod."""
    metadata, spec, base = pod["metadata"], pod["spec"], status.container(pod, settings.base)
    if not base.get("image"):
        raise ConfigError(NO_IMAGE)

    metadata["labels"] = metadata.get("labels", {}) | names.MANAGED_BY
    ours = {names.TASK_ID: task_id, names.BASE: settings.base, names.PYTHON: settings.python}
    ours |= {names.VERSION: str(VERSION), names.RUNTIME: runtime_archive(), names.START_BY: "inf"}
    ours |= {} if secrets or idle_seconds else {names.BY_EXEC: "true"}
    ours |= {} if settings.on_finish_action == "delete_pod" else {names.KEEP: "true"}
    hints = _NO_EVICTION | {"kubectl.kubernetes.io/default-container": settings.base}
    metadata["annotations"] = hints | metadata.get("annotations", {}) | ours
    spec.setdefault("automountServiceAccountToken", False)
    spec.setdefault("enableServiceLinks", False)
    spec.setdefault("activeDeadlineSeconds", settings.deadline_seconds)

    base["image"] = settings.image_digest or base["image"]
    program = [bootstrap("warm.server"), str(idle_seconds)] if idle_seconds else [bootstrap("runner")]
    base["command"] = [*settings.entrypoint, settings.python, "-c", *program]
    base.pop("args", None)
    _size(base, settings.memory)
    _secure(spec, base, settings.user)
    _mount(pod, base, settings, secrets)
    if not idle_seconds:
        spec["initContainers"] = [*spec.get("initContainers", ()), _collector(base, settings.python)]
    return pod


def secret_name(pod_name: str, index: int) -> str:
    return f"{pod_name}-{index}"


def describe_container(pod: Pod, settings: PodSettings) -> Container:
    asked, ran = status.container(settings.manifest, settings.base), status.container(pod)
    first, limit = (each.get("resources", {}).get("limits", {}).get("memory") for each in (asked, ran))
    cap = limit and (settings.max_memory or str(parse_quantity(first or limit) * _DEFAULT_MEMORY_GROWTH))
    return Container(
        image_digest=status.image_digest(pod),
        user=FALLBACK_USER if ran.get("securityContext", {}).get("runAsUser") == FALLBACK_USER else None,
        resources=ran.get("resources", {}),
        more_memory=limit and more_memory(limit, cap),
        shared=status.is_warm(pod),
        exit_code=None if status.is_warm(pod) else (status.state(pod, "terminated") or {}).get("exitCode"),
    )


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


def _mount(pod: Pod, base: dict[str, Any], settings: PodSettings, secrets: int) -> None:
    owned = [secret_name(status.name(pod), index) for index in range(secrets)]
    sources = [{"secret": {"name": name}} for name in (settings.secret_name, *owned) if name]
    facts = _annotations({"runtime": names.RUNTIME, "start-by": names.START_BY})
    facts["items"].append({"path": "uid", "fieldRef": {"fieldPath": "metadata.uid"}})
    volumes: dict[str, dict[str, Any]] = {
        layout.PAYLOAD_DIR: {"downwardAPI": facts},
        layout.WORK_DIR: {"emptyDir": {}},
        layout.SECRET_DIR: {"projected": {"sources": sources}},
        layout.PRIVATE_DIR: {"emptyDir": {"medium": "Memory"}},
    }
    if settings.cache_secrets:
        optional = [{"secret": {"name": name, "optional": True}} for name in settings.cache_secrets]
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
