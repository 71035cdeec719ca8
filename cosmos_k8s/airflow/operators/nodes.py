"""The task of each node of a DbtDag or DbtTaskGroup, and what it shares with prepare and finish."""

import hashlib
from dataclasses import replace
from typing import Any

from cosmos_k8s.airflow.assignment import Assignment, Outcome
from cosmos_k8s.airflow.compat.versions import exceptions
from cosmos_k8s.airflow.operators.base import DbtOperator
from cosmos_k8s.airflow.task import pod_request
from cosmos_k8s.airflow.task.dag_run import DEFERRED, RELATIONS, SELECTED, Prepared, RunLayout, task_states
from cosmos_k8s.airflow.task.form import Form, read_form
from cosmos_k8s.airflow.task.invocation import base_job
from cosmos_k8s.airflow.task.store import store_of
from cosmos_k8s.backends.warm.backend import Sharing
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.graph.plan import PlannedTask
from cosmos_k8s.protocol.layout import SECRET_PREFIX
from cosmos_k8s.settings.config import ExecutionMode
from cosmos_k8s.settings.layers import warm_resources
from cosmos_k8s.state.artifacts import MANIFEST
from cosmos_k8s.state.history import History
from cosmos_k8s.state.paths import Places
from cosmos_k8s.state.up_to_date import narrowed


class RunOperator(DbtOperator):
    def __init__(self, *, run: RunLayout, own_pod: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dbt_run = run
        self.own_pod = own_pod

    @property
    def places(self) -> Places:
        return Places(self.dag_id, self.dbt_run.prefix.removesuffix("."))

    def _form(self, context: Any) -> Form:
        return read_form(context) if self.dbt_run.trigger_form else Form()

    def _assignment(self, context: Any, subject: str, prepared: Prepared | None, **job: Any) -> Assignment:
        profile = self.resolve(context)
        base = base_job(self, context, profile, self._form(context), ["build"])
        # Clearing is deliberate, and often follows a deploy: from then on, tasks run the image that the DAG names.
        pinned = prepared is not None and prepared.clear_number == context["dag_run"].clear_number
        if prepared:
            base = replace(base, invocation_id=prepared.invocation_id, now=prepared.now)
        work = Assignment(replace(base, **job), profile, subject, prepared=prepared, pinned=pinned)
        return replace(work, sharing=self._sharing(context, work))

    def _sharing(self, context: Any, work: Assignment) -> Sharing | None:
        execution, profile = self.execution_config, self.profile_config
        if execution.execution_mode is not ExecutionMode.KUBERNETES_WARM:
            return None
        # The trigger and KubernetesPodOperator's callbacks deal in pods. A cleared task may have no finish after it.
        needs_own = self.own_pod or self.deferrable or self.callbacks or work.job.install_deps
        wanted = not needs_own and (work.pinned or work.job.role == "prepare")
        # The jobs in a pod can read each other's credentials, and keep their key files in one folder.
        files = work.profile.files.items()
        keys = [(name, data) for name, data in files if name != "profiles.yml" and not name.startswith(SECRET_PREFIX)]
        credentials = (profile.conn_id, profile.secret_name, profile.profiles_yml_filepath, keys)
        start = (execution.python_executable, self.cmds or execution.entrypoint)
        identity = (context["dag_run"].clear_number, credentials, start)
        resources = pod_request.to_dict(warm_resources(execution))
        return Sharing(
            wanted, self.dbt_run.prepare_id, identity, execution.warm_pods, resources, execution.warm_idle_seconds
        )

    def _inputs(self, context: Any, work: Assignment) -> str:
        """A digest of all that can change where dbt puts a table. dbt lets no secret do that."""
        settings = (
            self.image,
            self.env_vars,
            self.env_from,
            getattr(self, "configmaps", None),  # older providers put them in env_from
            self.secrets,
            self.profile_config.secret_name,
        )
        inputs = (
            context["run_id"],
            work.job.project_flags,
            {name: value for name, value in work.job.env.items() if not name.startswith(SECRET_PREFIX)},
            work.profile.files.get("profiles.yml"),
            settings,
        )
        return hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]


class DbtNodeOperator(RunOperator):
    """Runs exactly the nodes that the plan gave it."""

    def __init__(self, *, planned: PlannedTask, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.planned = planned

    def assign(self, context: Any) -> Assignment:
        run, prepared = self.dbt_run, self.dbt_run.prepared(context)
        nodes = self._nodes(context, prepared)
        subject = self.planned.node.resource_name if self.planned.node else self.task_id
        hooks = self.execution_config.hooks_in_every_pod
        work = self._assignment(context, subject, prepared, role="nodes", nodes=nodes, hooks=hooks)
        if prepared and prepared.inputs != self._inputs(context, work):
            seen = run.from_prepare(context, RELATIONS)
            relations = {uid: seen[uid] for uid in run.shared_tables(self.planned) if uid in seen}
            work = replace(work, job=replace(work.job, relations=relations))
        if run.render_config.state_from and (deferred := run.from_prepare(context, DEFERRED)):
            # It has only the nodes that this run does not build, so favouring it cannot hide a parent's new table.
            state = {MANIFEST: narrowed(deferred, run.read_by(nodes))}
            flags = [*work.job.command_flags, "--defer", "--favor-state"]
            work = replace(work, job=replace(work.job, state=state, command_flags=flags))
        is_usual = prepared and work.pinned and not prepared.aside
        if run.render_config.state_select and not is_usual and (store := store_of(self.execution_config)):
            History(store, self.places).touch(self.task_id, nodes)
        return replace(work, fragile=frozenset(uid for uid in nodes if run.plan.graph.nodes[uid].is_fragile))

    def conclude(self, context: Any, work: Assignment, outcome: Outcome) -> None:
        failure = outcome.failure
        if failure and failure.kind is Kind.STALE_SOURCE and self.dbt_run.render_config.on_stale_source == "skip":
            self.log.warning("%s Its descendants are skipped.", failure.message)
            if descendants := self.dbt_run.descendant_ids(self.planned):
                raise exceptions.DownstreamTasksSkipped(tasks=descendants)
        else:
            super().conclude(context, work, outcome)

    def _nodes(self, context: Any, prepared: Prepared | None) -> list[str]:
        run, nodes = self.dbt_run, list(self.planned.nodes)
        if prepared is None:
            if task_states(context, [run.prepare_id]).get(run.prepare_id) == "skipped":
                raise exceptions.AirflowSkipException("prepare was skipped.")
            if (form := self._form(context)).select or form.exclude or run.render_config.state_select:
                problem = "This run has a selection, which prepare has not resolved; clear prepare too."
                raise Failure(Kind.MISMATCH, problem, retry=False)
        elif prepared.narrowed:
            selected = set(run.from_prepare(context, SELECTED))
            if not (nodes := [uid for uid in nodes if uid in selected]):
                raise exceptions.AirflowSkipException("This run's selection leaves the task out.")
        return nodes
