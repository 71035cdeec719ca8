"""Gets a task's own pod onto the cluster, finds it again, and removes those that a run has left."""

import logging
import time
import uuid
from collections.abc import Collection
from copy import deepcopy

from cosmos_k8s.backends.bundle import request_files
from cosmos_k8s.backends.kubernetes import diagnosis, names, probes, status
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.listener import PodListener
from cosmos_k8s.backends.kubernetes.manifests import complete_pod
from cosmos_k8s.backends.kubernetes.payload import request_secrets
from cosmos_k8s.backends.kubernetes.status import Pod
from cosmos_k8s.backends.kubernetes.writers import other_writer, show_claims, take_turn
from cosmos_k8s.backends.pod.job import PodJob, within_quota
from cosmos_k8s.backends.waiting import wait_while
from cosmos_k8s.execution.backend import Handle, Job
from cosmos_k8s.execution.failure import Failure, Kind, LostError
from cosmos_k8s.execution.host import Host
from cosmos_k8s.execution.spec import PodSettings, TaskInstance, TaskSpec

log = logging.getLogger(__name__)


class PodBackend:
    """`labels` are those of the task's pods."""

    def __init__(self, cluster: Cluster, labels: dict[str, str], host: Host, listener: PodListener) -> None:
        self._cluster, self._labels, self._host, self._listener = cluster, labels, host, listener
        self._launch_id = ""  # of the latest pod that it made

    def reserve(self, spec: TaskSpec) -> Job:
        self._stop_earlier_pods(spec.task)
        return self._reserve_pod(spec)

    def find(self, spec: TaskSpec, handle: Handle) -> Job:
        pod = self._existing(handle)
        if handle.job:
            raise self._lost(handle, "the DAG has warm pods no longer")
        return PodJob(self._cluster, pod, spec, self._host, self._listener, None)

    def sweep(self, task: TaskInstance, task_ids: Collection[str], active: Collection[str]) -> None:
        self._remove(self._cluster.list_pods(names.selector(self._labels, "dag_id", "run_id")), task, task_ids)

    def _remove(self, pods: list[Pod], task: TaskInstance, task_ids: Collection[str]) -> None:
        """prepare's pod and the warm ones are idle by the time that they go, so their end is not waited for."""
        owners = {status.name(pod): status.annotation(pod, names.TASK_ID) for pod in pods if status.is_disposable(pod)}
        doomed = [name for name, owner in owners.items() if owner in task_ids]
        for name in doomed:
            self._cluster.delete_pod(name)
        self._await_ends([name for name in doomed if owners[name] != task.prepare_id])

    def _reserve_pod(self, spec: TaskSpec) -> Job:
        settings = pod_settings(spec)
        files = request_files(spec.request, spec.profile)
        by_exec = settings.secret_name and not probes.allows(self._cluster, "secrets", "create")
        secrets = [] if by_exec else request_secrets(files)

        def withdraw(pod: Pod) -> None:  # it cannot have run, so it needs no time to stop
            self._cluster.delete_pod(status.name(pod), grace_period_seconds=0)

        pod = take_turn(
            lambda: self._create(spec, len(secrets)), withdraw, lambda: self._writer(spec), self._host.check
        )
        return PodJob(self._cluster, pod, spec, self._host, self._listener, secrets or files)

    def _create(self, spec: TaskSpec, secrets: int) -> Pod:
        settings, launch_id = pod_settings(spec), uuid.uuid4().hex
        described = deepcopy(settings.manifest)
        if self._launch_id:  # the name is taken by now
            described["metadata"]["name"] = f"{status.name(described)[:54].rstrip('-.')}-{launch_id[:8]}"
        self._launch_id = launch_id
        pod = complete_pod(described, settings, spec.task.task_id, secrets)
        show_claims(pod, spec.claims or ())
        pod = self._listener.manifest_created(pod)

        def create() -> Pod | None:
            start_by = time.time() + settings.schedule_timeout + settings.startup_timeout
            pod["metadata"]["annotations"] |= {names.LAUNCH_ID: launch_id, names.START_BY: f"{start_by:.0f}"}
            return self._cluster.create_pod(pod) or self._cluster.read_pod(status.name(pod))

        created = within_quota(create, settings, self._host.check)
        if not created or status.annotation(created, names.LAUNCH_ID) != launch_id:
            problem = f"A pod called {status.name(pod)} exists already; delete it, or set random_name_suffix=True."
            raise Failure(Kind.POD, problem, retry=True)
        return created

    def _stop_earlier_pods(self, task: TaskInstance) -> None:
        """Those of this task instance. The task's strays from other runs go too."""
        earlier = []
        of_task = ",".join(f"{key}={self._labels[key]}" for key in ("dag_id", "task_id"))
        for pod in self._cluster.list_pods(names.of_any_airflow(of_task)):
            ours, own = self._shares(pod, names.AIRFLOW), self._shares(pod, names.AIRFLOW, "run_id", "map_index")
            if ours and (own or status.is_stray(pod)) and status.is_disposable(pod):
                self._cluster.delete_pod(status.name(pod))
            shows_no_claims = not status.annotation(pod, names.VERSION) and self._shares(pod, "map_index")  # of 0.2.0
            if (own or (shows_no_claims and not status.is_too_late(pod))) and not status.has_ended(pod):
                earlier.append(status.name(pod))
        self._await_ends(earlier)

    def _await_ends(self, pods: list[str]) -> None:
        def running() -> str | None:
            for pod in map(self._cluster.read_pod, pods):
                if pod and not status.has_ended(pod):
                    diagnosis.check_node(pod)
                    return f"Waiting for pod {status.name(pod)} to stop."
            return None

        wait_while(running, self._host.check, 0.5)

    def _writer(self, spec: TaskSpec) -> str | None:
        def is_ours(pod: Pod) -> bool:
            """The other jobs in this run's warm pods write other tables."""
            if not status.is_warm(pod):
                return status.annotation(pod, names.LAUNCH_ID) == self._launch_id
            same_group = status.annotation(pod, names.TASK_ID) == spec.task.prepare_id and pod_settings(spec).warm
            return bool(same_group) and self._shares(pod, names.AIRFLOW, "dag_id", "run_id")

        return other_writer(self._cluster, spec.claims or (), is_ours, self._host.check)

    def _shares(self, pod: Pod, *labels: str) -> bool:
        return all(pod["metadata"]["labels"].get(key) == self._labels.get(key) for key in labels)

    def _existing(self, handle: Handle) -> Pod:
        pod = self._cluster.read_pod(handle.pod)
        if not pod or handle.uid not in (None, pod["metadata"]["uid"]):
            raise self._lost(handle, "the pod was deleted")
        log.info("Taking over the work in pod %s.", handle.pod)
        self._listener.attached(pod)
        return pod

    def _lost(self, handle: Handle, reason: str) -> LostError:
        return diagnosis.lost(self._cluster.namespace, handle.pod, reason, warm=bool(handle.job))


def pod_settings(spec: TaskSpec) -> PodSettings:
    assert isinstance(spec.where, PodSettings)
    return spec.where
