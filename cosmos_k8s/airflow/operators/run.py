"""What prepare, finish and the nodes' tasks share: a spec that keeps to what prepare has fixed for the run."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from cosmos_k8s.airflow.operators.base import DbtOperator
from cosmos_k8s.airflow.task import pod_request
from cosmos_k8s.airflow.task.connections import load_profile
from cosmos_k8s.airflow.task.dag_run import RunLayout
from cosmos_k8s.airflow.task.form import Form, read_form
from cosmos_k8s.airflow.task.host import airflow_id
from cosmos_k8s.airflow.task.invocation import invocation_of
from cosmos_k8s.airflow.task.prepared import Prepared
from cosmos_k8s.airflow.task.spec import make_spec
from cosmos_k8s.backends.kubernetes import status
from cosmos_k8s.execution.spec import LocalSettings, PodSettings, TaskSpec, WarmSettings
from cosmos_k8s.protocol import claims
from cosmos_k8s.protocol.layout import SECRET_PREFIX
from cosmos_k8s.protocol.requests import Invocation, Prepare, Request
from cosmos_k8s.settings.config import ExecutionMode
from cosmos_k8s.settings.layers import warm_resources
from cosmos_k8s.state.paths import StorePaths


class RunOperator(DbtOperator):
    def __init__(self, *, run: RunLayout, own_pod: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dbt_run = run
        self.own_pod = own_pod

    @property
    def store_paths(self) -> StorePaths:
        return StorePaths(self.dag_id, self.dbt_run.prefix.removesuffix("."))

    def form(self, context: Any) -> Form:
        return read_form(context) if self.dbt_run.trigger_form else Form()

    def airflow_id(self, prepared: Prepared | None) -> str:
        if prepared:
            return prepared.airflow_id
        return airflow_id() if self.execution_config.execution_mode.has_pods else ""

    def run_spec(
        self,
        context: Any,
        subject: str,
        prepared: Prepared | None,
        request: Callable[[Invocation], Request],
        marker: str = "",
    ) -> TaskSpec:
        self.intercept(context)
        profile = load_profile(self.profile_config)
        invocation = invocation_of(self, context, profile, self.form(context), "build")
        spec = make_spec(self, context, subject, request(invocation), profile, marker or self.airflow_id(prepared))
        spec = replace(spec, task=replace(spec.task, prepare_id=self.dbt_run.prepare_id))
        if prepared:
            spec = self._keep_to(prepared, spec, holds=prepared.holds(context))
        if (
            isinstance(spec.where, PodSettings)
            and self.execution_config.execution_mode is ExecutionMode.KUBERNETES_WARM
        ):
            warm = self._warm_settings(context, prepared, spec, spec.where)
            spec = replace(spec, where=replace(spec.where, warm=warm))
        return spec

    def inputs(self, context: Any, spec: TaskSpec) -> str:
        """A digest of all that can change where dbt puts a table, and which batches. dbt lets no secret do that."""
        invocation, own_image = spec.request.invocation, image_of(spec.where)
        configmaps = getattr(self, "configmaps", None)  # older providers put them in env_from
        inputs = (
            (context["run_id"], invocation.project_flags, self.dbt_cmd_flags, self.full_refresh),
            (self.event_time_start, self.event_time_end),
            {name: value for name, value in invocation.env.items() if not name.startswith(SECRET_PREFIX)},
            spec.profile.files.get("profiles.yml"),
            (own_image, self.env_vars, self.env_from, configmaps, self.secrets, self.profile_config.secret_name),
        )
        return hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]

    def name_claims(self, unique_ids: Iterable[str], prepared: Prepared | None) -> tuple[str, ...]:
        """The claims on these nodes' tables in any schema, under the manifest's names and under prepare's."""
        graph, relations, found = self.dbt_run.plan.graph.nodes, prepared.relations if prepared else {}, []
        for uid in unique_ids:
            if not uid.startswith("source."):
                found += [relations.get(uid), node.alias if (node := graph.get(uid)) and node.has_table else None]
        return tuple(sorted({claims.claim(name.rpartition(".")[2]) for name in found if name}))

    def _keep_to(self, prepared: Prepared, spec: TaskSpec, *, holds: bool) -> TaskSpec:
        """While it `holds`, the task runs the image and the project that it had when prepare ran."""
        invocation = replace(spec.request.invocation, invocation_id=prepared.invocation_id, now=prepared.now)
        invocation = replace(invocation, run_context=prepared.run_context.packed)
        where, image = spec.where, image_of(spec.where)
        if holds and prepared.own_images is not None:
            image = prepared.own_images.get(self.task_id, prepared.image) or image
        is_prepares = image == prepared.image
        if holds and is_prepares:
            invocation = replace(invocation, fingerprint=prepared.fingerprint)
        start = prepared.start if holds and is_prepares and image else None
        if start:
            invocation = replace(invocation, project_dir=start.project_dir)

        if isinstance(where, LocalSettings):
            changes = {"python_executable": start.python, "entrypoint": start.entrypoint} if start else {}
            where = replace(where, image=image or None, execution=where.execution.model_copy(update=changes))
        else:
            status.container(where.manifest, where.base)["image"] = image
            where = replace(where, cache_secrets=prepared.cache_secrets if is_prepares else ())
            if holds and is_prepares:
                where = replace(where, image_digest=prepared.image_digest, user=prepared.user)
            if start:
                where = replace(where, python=start.python, entrypoint=tuple(self.cmds or start.entrypoint))
        return replace(spec, where=where, request=replace(spec.request, invocation=invocation))

    def _warm_settings(
        self, context: Any, prepared: Prepared | None, spec: TaskSpec, where: PodSettings
    ) -> WarmSettings:
        execution, config = self.execution_config, self.profile_config
        # The trigger and KubernetesPodOperator's callbacks deal in pods. A cleared task may have no finish after it.
        needs_own = self.own_pod or self.deferrable or self.callbacks or spec.request.invocation.install_deps
        # The jobs in a pod can read each other's credentials, and keep their key files in one folder.
        files = spec.profile.files.items()
        keys = [(name, data) for name, data in files if name != "profiles.yml" and not name.startswith(SECRET_PREFIX)]
        credentials = (config.conn_id, config.secret_name, config.profiles_yml_filepath, keys)
        nodes = [uid for work in self.dbt_run.tasks_of_run(context, prepared).values() for uid in work.nodes]
        return WarmSettings(
            wanted=not needs_own and (prepared.holds(context) if prepared else isinstance(spec.request, Prepare)),
            identity=(context["dag_run"].clear_number, credentials, where.python, where.entrypoint),
            claims=self.name_claims(nodes, prepared),
            pods=execution.warm_pods,
            resources=pod_request.to_dict(warm_resources(execution)),
            idle_seconds=execution.warm_idle_seconds,
        )


def image_of(where: PodSettings | LocalSettings) -> str:
    """Empty where dbt runs in none."""
    if isinstance(where, PodSettings):
        return str(status.container(where.manifest, where.base).get("image", ""))
    return (where.image or "") if where.execution.execution_mode is ExecutionMode.DOCKER else ""
