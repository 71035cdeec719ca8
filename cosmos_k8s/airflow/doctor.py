"""Finds what would stop a DAG's dbt tasks, with the tasks' own settings. It writes nothing to the warehouse."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any

from cosmos_k8s.airflow.compat.context import sample_context
from cosmos_k8s.airflow.compat.versions import conf, load_dags
from cosmos_k8s.airflow.operators.base import DbtOperator
from cosmos_k8s.airflow.operators.commands import DbtCommandOperator, DbtDocsOperator
from cosmos_k8s.airflow.operators.prepare import DbtPrepareOperator
from cosmos_k8s.airflow.task import pod_request
from cosmos_k8s.airflow.task.spec import backend_of, cluster_of, sample_pod
from cosmos_k8s.backends.kubernetes import probes
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.status import container
from cosmos_k8s.errors import ConfigError, suggest
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.host import Host
from cosmos_k8s.execution.run import run
from cosmos_k8s.protocol.requests import Invocation, Prepare
from cosmos_k8s.settings.config import ExecutionMode, ProfileConfig

_START_SECONDS = 300


@dataclass(frozen=True)
class Finding:
    subject: str
    problem: str | None = None  # with its fix
    blocks: bool = True  # False if tasks would run all the same


def examine(path: str | None, dag_id: str | None) -> Iterator[Finding]:
    bag = load_dags(path := path or conf.get("core", "dags_folder"))
    for file, error in bag.import_errors.items():
        if "cosmos_k8s" in error and dag_id not in bag.dags:
            yield Finding(f"Loading {file}", error[error.rfind("\ncosmos_k8s.") + 1 :].strip())
    dags = {name: found for name, dag in bag.dags.items() if (found := _dbt_tasks(dag))}
    if dag_id and dag_id not in dags:
        raise ConfigError(f"{path} has no DAG {dag_id!r} with dbt tasks.{suggest(dag_id, dags)}")
    if not dags:
        yield Finding("DAGs", f"{path} has none with dbt tasks, so only the cluster is checked.", blocks=False)
        bare = DbtOperator(task_id="doctor", profile_config=ProfileConfig(conn_id="unused"), image="unused")
        yield from _guarded("The cluster", _cluster_checks(bare, _context(bare), {}))
    seen: dict[object, bool] = {}
    for name in [dag_id] if dag_id else sorted(dags):
        for operator in dags[name]:
            yield from _guarded(f"{name}: {operator.task_id}", _task_checks(operator, seen))


def _dbt_tasks(dag: Any) -> list[DbtOperator]:
    """One task for each set of settings."""
    kinds: dict[object, DbtOperator] = {}
    for task in dag.tasks:
        if isinstance(task, DbtOperator):
            node = getattr(getattr(task, "planned", None), "node", None)
            kinds.setdefault((task.dbt_run.prefix, repr(node.meta)) if node else task.task_id, task)  # type: ignore[attr-defined]
    return list(kinds.values())


def _guarded(subject: str, checks: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from checks
    except Exception as error:  # a template, a connection or a kubeconfig can raise anything
        yield Finding(subject, str(error) or repr(error))


def _task_checks(operator: DbtOperator, seen: dict[object, bool]) -> Iterator[Finding]:
    if not operator.execution_config.execution_mode.has_pods:
        if isinstance(operator, DbtPrepareOperator | DbtCommandOperator):
            yield Finding(f"{operator.dag_id}: {operator.task_id}", "It needs no cluster, so is not checked.", False)
        return
    operator = operator.prepare_for_execution()
    context = _context(operator)
    operator.render_template_fields(context)
    cluster = yield from _cluster_checks(operator, context, seen)
    if not cluster:
        return
    subject, pod = f"{operator.dag_id}: {operator.task_id}", sample_pod(operator, context)
    try:
        probes.admit(cluster, pod)
    except Failure as failure:
        yield Finding(f"{subject}: pod admission", failure.message)
        return
    yield Finding(f"{subject}: pod admission")
    if isinstance(operator, DbtPrepareOperator):
        yield from _pod_checks(operator, context, container(pod)["image"])


def _cluster_checks(operator: DbtOperator, context: Any, seen: dict[object, bool]) -> Any:
    """Yield findings, once for each place and need. Return the cluster if a pod could run there."""
    cluster = cluster_of(operator, pod_request.build(operator, context)["metadata"]["namespace"])
    optional = {"events": "Messages will not say why a pod is waiting."}
    has_state = isinstance(operator, DbtPrepareOperator) and operator.dbt_run.render_config.state_select
    is_warm = operator.execution_config.execution_mode is ExecutionMode.KUBERNETES_WARM
    if not (is_warm or has_state or isinstance(operator, DbtDocsOperator)):
        optional["pods/exec"] = "Every pod will parse the project in full, and no manifest can be stored."
    if operator.profile_config.secret_name and probes.allows(cluster, "pods/exec", "create"):
        optional["secrets"] = "Every pod will parse the project in full."
    key = (cluster.api.api_client.configuration.host, cluster.namespace, *optional)
    if key not in seen:
        findings = list(_access(cluster, optional))
        seen[key] = not any(finding.problem and finding.blocks for finding in findings)
        yield from findings
    return cluster if seen[key] else None


def _access(cluster: Cluster, optional: dict[str, str]) -> Iterator[Finding]:
    major, minor = probes.version(cluster)
    if (major, minor) < probes.OLDEST_KUBERNETES:
        yield Finding(f"Kubernetes {major}.{minor}", "It has no native sidecars; upgrade the cluster to 1.29 or later.")
        return
    yield Finding(f"Kubernetes {major}.{minor}, as {probes.identity(cluster)}")
    for resource, verbs in probes.RULES.items():
        subject = f"Right to {', '.join(verbs)} {resource} in namespace {cluster.namespace}"
        if missing := [verb for verb in verbs if not probes.allows(cluster, resource, verb)]:
            rule = f'{{apiGroups: [""], resources: [{resource}], verbs: [{", ".join(missing)}]}}'
            problem = f"Install the cosmos-k8s chart for this namespace, or give that account the rule {rule}."
            yield Finding(subject, f"{optional.get(resource, '')} {problem}".strip(), blocks=resource not in optional)
        else:
            yield Finding(subject)


def _pod_checks(operator: DbtPrepareOperator, context: Any, image: str) -> Iterator[Finding]:
    """One pod passes or fails these in turn."""
    operator.deferrable, operator.callbacks, operator.get_logs = False, [], False
    operator.on_finish_action = type(operator.on_finish_action)("delete_pod")
    operator.schedule_timeout_seconds = operator.startup_timeout_seconds = _START_SECONDS
    operator.own_pod = True

    def request(invocation: Invocation) -> Prepare:
        return replace(operator.request(context, invocation), login_only=True, hooks=False, share_cache=False)

    spec, host = operator.run_spec(context, "prepare", None, request, marker="doctor"), Host()
    outcome = run(spec, backend_of(operator, context, spec.where, host), host)
    failure, report = outcome.failure, outcome.report
    steps = {
        f"image {image} runs dbt": report.started and not (failure and failure.kind is Kind.IMAGE),
        "its project matches the manifest": bool(report.resolved),
        "the warehouse login works from a pod": not failure,
    }
    for step, passed in steps.items():
        subject = f"{operator.dag_id}: {step}"
        if failure and not passed:
            yield Finding(subject, failure.message)
            return
        yield Finding(subject)


def _context(operator: DbtOperator) -> Any:
    """What a task of a manual run would be given."""
    now, run_id = datetime.now(UTC), f"doctor__{uuid.uuid4().hex[:8]}"
    ti = SimpleNamespace(dag_id=operator.dag_id, task_id=operator.task_id, run_id=run_id, map_index=-1)
    vars(ti).update(
        task=operator, try_number=1, max_tries=0, xcom_push=lambda **_: None, xcom_pull=lambda *_, **__: None
    )
    return sample_context(operator.get_dag(), now, run_id) | {"task": operator, "ti": ti, "task_instance": ti}
