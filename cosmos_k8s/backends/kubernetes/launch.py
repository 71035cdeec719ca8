"""Gets a pod onto the cluster, once no other pod can be writing the same model."""

import logging
import time
import uuid
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TypeVar

from cosmos_k8s.backends.kubernetes import diagnosis, names, status
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.manifests import Pod
from cosmos_k8s.backends.kubernetes.payload import Payload, owned_secret, secret_name
from cosmos_k8s.execution.failure import Failure, Kind

log = logging.getLogger(__name__)
T = TypeVar("T")

# Until then, the task that made it may still come back for its results.
_STRAY_AGE_SECONDS = 24 * 3600
_POLL_SECONDS = 1
_REMINDER_SECONDS = 30


class Launcher:
    """`check` raises if the task has been told to stop. It is called whenever there is a wait."""

    def __init__(self, cluster: Cluster, check: Callable[[], None], quota_patience: float) -> None:
        self._cluster = cluster
        self._check = check
        self._quota_patience = quota_patience
        self._next_reminder = 0.0

    def make_way(self, labels: dict[str, str], base: str, *, exclusive: bool) -> None:
        """Stop this task instance's earlier pods. If `exclusive`, also wait for the task's pods in other DAG runs."""
        task = {key: labels[key] for key in ("dag_id", "task_id")}
        while True:
            blocking = []
            for pod in self._cluster.list_pods(names.selector(task)):
                theirs = pod["metadata"]["labels"]
                if theirs.get("map_index") != labels.get("map_index"):
                    continue
                own = theirs.get("run_id") == labels["run_id"]
                if (own or is_stray(pod, base)) and is_disposable(pod, base):
                    self._cluster.delete_pod(pod["metadata"]["name"])
                if (own or exclusive) and not status.has_ended(pod, base):
                    if failure := diagnosis.stranded(pod):
                        raise failure
                    blocking.append(pod["metadata"]["name"])
            if not blocking:
                return
            self.wait(f"Waiting for {', '.join(blocking)} to end, so that only one pod at a time does this work.")

    def launch(self, pod: Pod, payload: Payload, start_within: float, commit: Callable[[], None]) -> Pod:
        """Create the pod, then its Secrets. `commit` is called at the last moment when the pod cannot yet run dbt."""
        name = pod["metadata"]["name"]
        if not payload.secrets:
            commit()
        created = self._within_quota(partial(self._create, pod, uuid.uuid4().hex, start_within))
        try:
            if payload.secrets:
                commit()
            for index, files in enumerate(payload.secrets):
                secret = owned_secret(created, secret_name(name, index), files)
                self._within_quota(partial(self._cluster.create_secret, secret))
        except BaseException:
            self._cluster.delete_pod(name)
            raise
        return created

    def share(self, pod: Pod) -> Pod | None:
        """Create a warm pod, or return the one that another task has just made. None if that has gone again."""
        existing = partial(self._cluster.read_pod, pod["metadata"]["name"])
        # A full quota is reported before a taken name is.
        return self._within_quota(lambda: existing() or self._cluster.create_pod(pod)) or existing()

    def _create(self, pod: Pod, launch_id: str, start_within: float) -> Pod:
        metadata = pod["metadata"]
        metadata["annotations"] |= {names.LAUNCH_ID: launch_id, names.START_BY: f"{time.time() + start_within:.0f}"}
        created = self._cluster.create_pod(pod) or self._cluster.read_pod(metadata["name"])
        if not created or created["metadata"].get("annotations", {}).get(names.LAUNCH_ID) != launch_id:
            problem = f"A pod called {metadata['name']} exists already; delete it, or set random_name_suffix=True."
            raise Failure(Kind.POD, problem, retry=True)
        return created

    def _within_quota(self, create: Callable[[], T]) -> T:
        deadline = time.monotonic() + self._quota_patience
        while True:
            self._check()
            try:
                return create()
            except Failure as failure:
                if failure.kind is not Kind.QUOTA or not failure.retry or time.monotonic() > deadline:
                    raise
                self.wait(f"Waiting up to {deadline - time.monotonic():.0f} s more for room. {failure.message}")

    def wait(self, reason: str) -> None:
        if time.monotonic() >= self._next_reminder:
            self._next_reminder = time.monotonic() + _REMINDER_SECONDS
            log.info(reason)
        time.sleep(_POLL_SECONDS)
        self._check()


def is_disposable(pod: Pod, base: str) -> bool:
    kept = names.KEEP in pod["metadata"].get("annotations", {}) and status.has_ended(pod, base)
    return not kept and "deletionTimestamp" not in pod["metadata"]


def is_stray(pod: Pod, base: str) -> bool:
    if status.has_ended(pod, base):
        return (
            time.time() - datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp() > _STRAY_AGE_SECONDS
        )
    start_by = pod["metadata"].get("annotations", {}).get(names.START_BY, "inf")
    return not status.has_run(pod, base) and time.time() > float(start_by)
