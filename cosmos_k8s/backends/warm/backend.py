"""Finds or starts the warm pod for a task. A task that cannot have one gets a pod of its own."""

import hashlib
import json
import logging
import uuid
import zlib
from collections.abc import Collection
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import count

from cosmos_k8s.backends.bundle import runtime_archive
from cosmos_k8s.backends.kubernetes import names, status
from cosmos_k8s.backends.kubernetes.execs import ask, warm_client
from cosmos_k8s.backends.kubernetes.manifests import complete_pod
from cosmos_k8s.backends.kubernetes.status import Pod
from cosmos_k8s.backends.kubernetes.writers import show_claims, take_turn
from cosmos_k8s.backends.pod.backend import PodBackend, pod_settings
from cosmos_k8s.backends.pod.follow import Follower
from cosmos_k8s.backends.pod.job import within_quota
from cosmos_k8s.backends.warm.job import WarmJob
from cosmos_k8s.execution.backend import Handle, Job
from cosmos_k8s.execution.failure import Failure, KilledError
from cosmos_k8s.execution.spec import TaskInstance, TaskSpec, WarmSettings

log = logging.getLogger(__name__)

# A setting that is templated for each task would otherwise leave one idle pod behind for each.
_MAX_KINDS = 4
_DEADLINE_SECONDS = 7 * 24 * 3600
_TASK_LABELS = ("task_id", "try_number", "map_index")
# No limit, as for a task's own pod.
_RESOURCES = {"requests": {"cpu": "500m", "memory": "1Gi"}}


class WarmBackend(PodBackend):
    def reserve(self, spec: TaskSpec) -> Job:
        warm, is_retry = pod_settings(spec).warm, spec.task.try_number > 1
        wanted = bool(warm and warm.wanted)
        if is_retry or not wanted:
            self._stop_earlier_pods(spec.task)
        pods = self._list() if warm and (wanted or is_retry) else []
        if is_retry:
            self._tell(pods, spec.task, "cancel", [spec.task.task_id])
        if not (warm and wanted and (pod := self._provide(spec, warm, pods))):
            return self._reserve_pod(spec)
        pod = self._await_start(pod, spec)
        log.info("Running in warm pod %s/%s.", self._cluster.namespace, status.name(pod))
        self._listener.attached(pod)

        def claim() -> WarmJob:
            job_id = _prefix(spec.task.task_id) + uuid.uuid4().hex[:12]
            return WarmJob(self._cluster, pod, spec, self._host, self._listener, job_id).claim()

        return take_turn(claim, WarmJob.withdraw, lambda: self._writer(spec), self._host.check)

    def find(self, spec: TaskSpec, handle: Handle) -> Job:
        if not handle.job:
            return super().find(spec, handle)
        return WarmJob(self._cluster, self._existing(handle), spec, self._host, self._listener, handle.job)

    def sweep(self, task: TaskInstance, task_ids: Collection[str], active: Collection[str]) -> None:
        pods = self._cluster.list_pods(names.selector(self._labels, "dag_id", "run_id"))
        if task.prepare_id not in task_ids:  # or else the pods go, with their jobs
            self._tell(pods, task, "spare", active)
        self._remove(pods, task, task_ids)

    def _list(self) -> list[Pod]:
        """Return this run's warm pods. The DAG's that ended long ago are deleted."""
        pods = self._cluster.list_pods(f"{names.selector(self._labels, 'dag_id')},{names.WARM}")
        for pod in filter(status.is_stray, pods):
            self._cluster.delete_pod(status.name(pod))
        return [pod for pod in pods if pod["metadata"]["labels"]["run_id"] == self._labels["run_id"]]

    def _tell(self, pods: list[Pod], task: TaskInstance, action: str, task_ids: Collection[str]) -> None:
        for pod in pods:
            understands = status.is_warm(pod) and status.annotation(pod, names.VERSION) and status.has_run(pod)
            if understands and status.annotation(pod, names.TASK_ID) == task.prepare_id:
                ask(self._cluster, pod, self._host.check, warm_client(pod, action, *map(_prefix, task_ids)))

    def _provide(self, spec: TaskSpec, warm: WarmSettings, pods: list[Pod]) -> Pod | None:
        """Return the task's warm pod, which may not have started. None if it should have its own."""
        settings = pod_settings(spec)
        pod = deepcopy(settings.manifest)
        del pod["metadata"]["name"]
        pod["metadata"]["labels"] = {key: value for key, value in self._labels.items() if key not in _TASK_LABELS}
        pod["spec"].pop("activeDeadlineSeconds", None)  # it goes with each job
        base = status.container(pod, settings.base)
        base["resources"] = warm.resources or base.get("resources") or _RESOURCES
        kind = _digest(pod, spec.task.prepare_id, repr(warm.identity), warm.claims, runtime_archive())
        key = f"{kind}-{zlib.crc32(spec.task.task_id.encode()) % warm.pods}"

        live = [each for each in pods if not status.has_ended(each) and "deletionTimestamp" not in each["metadata"]]
        by_key = {each["metadata"]["labels"][names.WARM]: each for each in sorted(live, key=status.name, reverse=True)}
        if key in by_key:
            return by_key[key]
        if len({each.partition("-")[0] for each in (key, *by_key)}) > _MAX_KINDS:
            return None
        # Tasks that find the same pods choose the same name, so only one of them makes it.
        taken = set(map(status.name, pods))
        name = pod["metadata"]["name"] = next(it for n in count() if (it := f"dbt-warm-{key}-{n}") not in taken)
        pod["metadata"]["labels"][names.WARM] = key
        lasting = replace(settings, deadline_seconds=_DEADLINE_SECONDS, on_finish_action="delete_pod")
        pod = complete_pod(pod, lasting, str(spec.task.prepare_id), idle_seconds=warm.idle_seconds)
        show_claims(pod, warm.claims)
        read, create = self._cluster.read_pod, self._cluster.create_pod
        # A full quota is reported before a taken name is.
        return within_quota(lambda: read(name) or create(pod), settings, self._host.check) or read(name)

    def _await_start(self, pod: Pod, spec: TaskSpec) -> Pod:
        if status.has_run(pod):
            return pod
        with closing(Follower(self._cluster, pod, pod_settings(spec), self._listener, self._host.check)) as follower:
            try:
                follower.await_start()
            except Failure as failure:
                if not isinstance(failure, KilledError):
                    self._cluster.delete_pod(status.name(pod))
                raise
            return follower.pod


def _prefix(task_id: str) -> str:
    """Of the ids of a task's jobs."""
    return f"{_digest(task_id)}."


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
