"""From an operator's rendered arguments and its context to a TaskSpec, and to the backend that runs it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cosmos_k8s.airflow.task import pod_request
from cosmos_k8s.airflow.task.arguments import OperatorArguments
from cosmos_k8s.airflow.task.callbacks import PodCallbacks
from cosmos_k8s.backends.kubernetes import names
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.manifests import complete_pod
from cosmos_k8s.backends.kubernetes.status import Pod
from cosmos_k8s.backends.local.backend import LocalBackend
from cosmos_k8s.backends.pod.backend import PodBackend
from cosmos_k8s.backends.warm.backend import WarmBackend
from cosmos_k8s.execution.backend import Backend
from cosmos_k8s.execution.host import Host
from cosmos_k8s.execution.spec import LocalSettings, PodSettings, TaskInstance, TaskSpec
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.protocol.requests import Request
from cosmos_k8s.settings.config import ExecutionMode

Context = Mapping[str, Any]

_DEADLINE_SLACK_SECONDS = 60  # the task's own timeout should come first, since it can say more


def make_spec(
    operator: OperatorArguments, context: Context, subject: str, request: Request, profile: Profile, airflow_id: str
) -> TaskSpec:
    return TaskSpec(
        task=task_instance(context),
        subject=subject,
        request=request,
        where=where_to_run(operator, context, airflow_id),
        profile=profile,
        outlives_kill=operator.on_kill_action == "keep_pod" and operator.execution_config.execution_mode.has_pods,
    )


def task_instance(context: Context) -> TaskInstance:
    ti = context["ti"]
    index = -1 if ti.map_index is None else ti.map_index
    ids = {"dag_id": ti.dag_id, "run_id": ti.run_id, "task_id": ti.task_id}
    return TaskInstance(**ids, map_index=index, try_number=ti.try_number, prepare_id=None)


def where_to_run(operator: OperatorArguments, context: Context, airflow_id: str) -> PodSettings | LocalSettings:
    execution = operator.execution_config
    if not execution.execution_mode.has_pods:
        return LocalSettings(execution=execution, image=operator.image or execution.image)
    settings = pod_settings(operator, context)
    settings.manifest["metadata"]["labels"] |= {names.AIRFLOW: airflow_id} if airflow_id else {}
    return settings


def pod_settings(operator: OperatorArguments, context: Context | None) -> PodSettings:
    execution, timeout = operator.execution_config, operator.execution_timeout
    settings = PodSettings(
        manifest=pod_request.build(operator, context),
        base=operator.base_container_name,
        python=execution.python_executable,
        entrypoint=tuple(operator.cmds or execution.entrypoint),
        secret_name=operator.profile_config.secret_name,
        schedule_timeout=operator.schedule_timeout_seconds,
        startup_timeout=operator.startup_timeout_seconds,
        max_memory=operator.max_memory,
        on_finish_action=operator.on_finish_action.value,
        deferrable=operator.deferrable,
    )
    if timeout:
        return replace(settings, deadline_seconds=int(timeout.total_seconds()) + _DEADLINE_SLACK_SECONDS)
    return settings


def sample_pod(operator: OperatorArguments, context: Context | None) -> Pod:
    """The task's own pod, with no request in it."""
    settings = pod_settings(operator, context)
    return complete_pod(settings.manifest, settings, operator.task_id, secrets=1)


def backend_of(
    operator: OperatorArguments,
    context: Context,
    where: PodSettings | LocalSettings,
    host: Host,
    event: dict[str, Any] | None = None,
) -> Backend:
    if isinstance(where, LocalSettings):
        return LocalBackend(host)
    kind = WarmBackend if operator.execution_config.execution_mode is ExecutionMode.KUBERNETES_WARM else PodBackend
    metadata, listener = where.manifest["metadata"], PodCallbacks(operator, context, event)
    return kind(cluster_of(operator, metadata["namespace"]), metadata["labels"], host, listener)


def cluster_of(operator: OperatorArguments, namespace: str) -> Cluster:
    def reconnect() -> Any:
        for cached in ("hook", "client"):
            vars(operator).pop(cached, None)
        return operator.client

    return Cluster(operator.client, reconnect, namespace)
