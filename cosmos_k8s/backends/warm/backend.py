"""Finds or starts the warm pod for a task, and keeps two tasks from writing one model in warm pods."""

import hashlib
import json
import uuid
import zlib
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from cosmos_k8s.backends.kubernetes import names, status
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.launch import Launcher, is_stray
from cosmos_k8s.backends.kubernetes.manifests import Pod, Shape, complete_pod, container
from cosmos_k8s.backends.kubernetes.payload import Payload, runtime_archive
from cosmos_k8s.backends.warm.job import ask

# A setting that is templated for each task would otherwise leave one idle pod behind for each.
_MAX_SHAPES = 4
_DEADLINE_SECONDS = 7 * 24 * 3600
_TASK_LABELS = ("task_id", "try_number", "map_index")
# No limit, as for a task's own pod.
_RESOURCES = {"requests": {"cpu": "500m", "memory": "1Gi"}}


@dataclass(frozen=True)
class Sharing:
    """Tasks share a warm pod if they agree on its spec and on all of this, `wanted` aside."""

    wanted: bool  # a task with a pod of its own must still keep clear of the jobs in warm ones
    owner: str  # the task whose pods finish removes last
    identity: object
    slots: int
    resources: dict[str, Any]
    idle_seconds: int


class WarmPods:
    """One task's view of its DAG's warm pods."""

    def __init__(self, cluster: Cluster, launcher: Launcher, drafted: Pod, base: str, sharing: Sharing) -> None:
        self._cluster, self._launcher, self._base, self._sharing = cluster, launcher, base, sharing
        self._labels: dict[str, str] = drafted["metadata"]["labels"]
        self._draft = shared = deepcopy(drafted)
        del shared["metadata"]["name"]
        shared["metadata"]["labels"] = {key: self._labels[key] for key in self._labels if key not in _TASK_LABELS}
        shared["spec"].pop("activeDeadlineSeconds", None)  # it goes with each job
        main = container(shared, base)
        main["resources"] = sharing.resources or main.get("resources") or _RESOURCES
        self._shape = _digest(shared, sharing.owner, repr(sharing.identity), runtime_archive())
        self._task = f"{_digest(self._labels['task_id'])}."
        self._pods: list[Pod] = []

    def new_job_id(self) -> str:
        return self._task + uuid.uuid4().hex[:12]

    def make_way(self, *, exclusive: bool, again: bool, everyone: bool) -> None:
        """Cancel this task's earlier jobs, or `everyone`'s in its group. If `exclusive`, wait for other runs' too."""
        while True:
            busy = []
            for pod in self._list():
                if pod["metadata"]["annotations"][names.TASK_ID] != self._sharing.owner:
                    continue
                if self._is_own(pod) and (again or everyone):
                    ask(self._cluster, pod, self._base, "clear", "" if everyone else self._task)
                elif exclusive and not self._is_own(pod) and ask(self._cluster, pod, self._base, "busy", self._task):
                    busy.append(pod["metadata"]["name"])
            if not busy:
                return
            self._launcher.wait(f"Waiting for this task's job in {busy[0]}, so that only one at a time does this work.")

    def provide(self, shape: Shape, payload: Payload) -> Pod | None:
        """After `make_way`: return the task's warm pod, which may not have started. None if it should have its own."""
        key = f"{self._shape}-{zlib.crc32(self._labels['task_id'].encode()) % self._sharing.slots}"
        own = {pod["metadata"]["name"]: pod for pod in self._pods if self._is_own(pod)}
        live = [pod for _, pod in sorted(own.items()) if not self._is_leaving(pod)]
        keys = [pod["metadata"]["labels"][names.WARM] for pod in live]
        if key in keys:
            return live[keys.index(key)]
        if len({each.partition("-")[0] for each in (key, *keys)}) > _MAX_SHAPES:
            return None
        # Tasks that find the same pods choose the same name, so only one of them makes it.
        draft = deepcopy(self._draft)
        draft["metadata"]["name"] = next(name for n in count() if (name := f"dbt-warm-{key}-{n}") not in own)
        draft["metadata"]["labels"][names.WARM] = key
        annotations = {names.TASK_ID: self._sharing.owner, names.START_BY: "inf"}
        shape = replace(
            shape, annotations=annotations, deadline_seconds=_DEADLINE_SECONDS, idle_seconds=self._sharing.idle_seconds
        )
        return self._launcher.share(complete_pod(draft, shape, payload))

    def _list(self) -> list[Pod]:
        """Return those that may be running jobs."""
        self._pods = self._cluster.list_pods(f"{names.selector({'dag_id': self._labels['dag_id']})},{names.WARM}")
        for pod in self._pods:
            if status.has_ended(pod, self._base) and is_stray(pod, self._base):
                self._cluster.delete_pod(pod["metadata"]["name"])
        return [pod for pod in self._pods if status.state(pod, self._base, "running") is not None]

    def _is_own(self, pod: Pod) -> bool:
        return bool(pod["metadata"]["labels"]["run_id"] == self._labels["run_id"])

    def _is_leaving(self, pod: Pod) -> bool:
        return status.has_ended(pod, self._base) or "deletionTimestamp" in pod["metadata"]


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
