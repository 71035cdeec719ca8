"""The task of each node of a DbtDag or DbtTaskGroup."""

from dataclasses import replace
from functools import partial
from typing import Any

from cosmos_k8s.airflow.compat.versions import exceptions
from cosmos_k8s.airflow.operators.finish import finish_if_last
from cosmos_k8s.airflow.operators.run import RunOperator
from cosmos_k8s.airflow.task import macro_context, state
from cosmos_k8s.airflow.task.assets import emit_assets
from cosmos_k8s.airflow.task.dag_run import Work, task_states, upstream_with_nodes
from cosmos_k8s.airflow.task.prepared import RESULTS, SELECTED, Prepared
from cosmos_k8s.errors import CosmosK8sError
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.results import Report
from cosmos_k8s.execution.run import TaskOutcome
from cosmos_k8s.execution.spec import TaskSpec
from cosmos_k8s.graph.plan import PlannedTask
from cosmos_k8s.protocol import claims
from cosmos_k8s.protocol.requests import BuildNodes
from cosmos_k8s.protocol.reruns import unsafe_to_rerun


class DbtNodeOperator(RunOperator):
    """Runs exactly the nodes that the plan gave it when prepare ran."""

    def __init__(self, *, planned: PlannedTask, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.planned = planned

    def task_spec(self, context: Any) -> TaskSpec | None:
        run, prepared = self.dbt_run, self.dbt_run.prepared(context)
        self._prepared = prepared
        if not (nodes := self._nodes(context, prepared)):
            emit_assets(self, context, Report())
            return None
        subject = self.planned.node.resource_name if self.planned.node else self.task_id
        request = BuildNodes(nodes=nodes, hooks=self.execution_config.hooks_in_every_pod)
        spec = self.run_spec(context, subject, prepared, lambda invocation: replace(request, invocation=invocation))
        self._prepared, self._inherited = prepared, macro_context.inherited(context, run, prepared, self.task_id)
        request = replace(request, invocation=replace(spec.request.invocation, graph=list(self._inherited.values())))

        graph, written = run.plan.graph.nodes, self.name_claims(nodes, prepared)
        adapter_type, rules = run.plan.graph.adapter_type, request.invocation.rerun_rules
        models = (uid for uid in nodes if uid in graph and uid.startswith("model."))
        unsafe = {uid for uid in models if unsafe_to_rerun(graph[uid].config, adapter_type, rules)}
        if prepared and prepared.inputs == self.inputs(context, spec):
            request = replace(request, windows=_among(prepared.windows, nodes))
            unsafe -= request.windows.keys()
            if prepared.holds(context):
                written = claims.on_relations(_among(prepared.relations, nodes), prepared.address)
        elif prepared:
            request = replace(request, relations=_among(prepared.relations, sorted(run.shared_tables(nodes))))
        unsafe |= set(nodes).intersection(prepared.unsafe if prepared else ())
        request = state.with_deferral(context, run, request)
        return replace(spec, request=request, claims=written, unsafe=frozenset(unsafe))

    def run_job(self, context: Any, spec: TaskSpec, event: dict[str, Any] | None) -> TaskOutcome:
        job = partial(super().run_job, context, spec, event)
        return state.recording_write(self, context, self.dbt_run, self._prepared, spec, event, job)

    def conclude(self, context: Any, spec: TaskSpec, outcome: TaskOutcome) -> None:
        macro_context.leave(context, self._prepared, self._inherited, outcome.report)
        failure = outcome.failure
        if not (failure or outcome.verdicts) and self.dbt_run.tolerates_skips:
            raise exceptions.AirflowSkipException("The task's own resource types leave out all its nodes.")
        if failure and failure.kind is Kind.STALE_SOURCE and self.dbt_run.render_config.on_stale_source == "skip":
            self.log.warning("%s Its descendants are skipped.", failure.message)
            if descendants := self.dbt_run.descendant_ids(self.task_id):
                raise exceptions.DownstreamTasksSkipped(tasks=descendants)
        else:
            super().conclude(context, spec, outcome)

    def perform(self, context: Any, event: dict[str, Any] | None) -> dict[str, Any] | None:
        """A clear that leaves finish out must not leave the hooks and the run's artifacts behind its tables."""
        if not context["dag_run"].clear_number:
            return super().perform(context, event)
        try:
            summary = super().perform(context, event)
        except (exceptions.AirflowSkipException, exceptions.DownstreamTasksSkipped) as skip:
            # Descendants that it skips will no more run than those of a failure.
            finish_if_last(self, context, "skipped" if isinstance(skip, exceptions.AirflowSkipException) else "failed")
            raise
        except CosmosK8sError as error:
            ti = context["ti"]
            if not (self.killed or (getattr(error, "retry", False) and ti.try_number <= ti.max_tries)):
                try:
                    finish_if_last(self, context, "failed")
                except CosmosK8sError as other:  # the task's own failure is what alerts must carry
                    self.log.error("%s", other)
            raise
        finish_if_last(self, context, "success")
        return summary

    def _nodes(self, context: Any, prepared: Prepared | None) -> list[str]:
        run = self.dbt_run
        if prepared is None:
            if task_states(context, [run.prepare_id]).get(run.prepare_id) == "skipped":
                raise exceptions.AirflowSkipException("prepare was skipped.")
            if (form := self.form(context)).select or form.exclude or run.render_config.state_select:
                problem = "This run has a selection, which prepare has not resolved; clear prepare too."
                raise Failure(Kind.MISMATCH, problem, retry=False)
        tasks = run.tasks_of_run(context, prepared)
        nodes = list(tasks[self.task_id].nodes) if self.task_id in tasks else []
        if nodes and tasks is not run.tasks:
            self._check_order(context, tasks)
        reason = "A deploy added this task after the run had begun, so the next run is the first to build it."
        if nodes and prepared and prepared.narrowed:
            selected = set(run.from_prepare(context, SELECTED))
            nodes, reason = [uid for uid in nodes if uid in selected], "This run's selection leaves the task out."
        if not nodes and run.tolerates_skips:
            raise exceptions.AirflowSkipException(reason)
        if not nodes:  # a skip would pass to descendants that the run must still build
            self.log.warning("%s", reason)
        return nodes

    def _check_order(self, context: Any, tasks: dict[str, Work]) -> None:
        """Airflow follows the edges of the new plan, and the run's project needs those of the old one."""
        unheeded = upstream_with_nodes(tasks, self.task_id) - upstream_with_nodes(self.dbt_run.tasks, self.task_id)
        for task_id in sorted(unheeded):
            ended = task_states(context, [task_id]).get(task_id)
            summary = context["ti"].xcom_pull(task_ids=task_id, key=RESULTS)
            if ended != "skipped" and not (summary and not summary["failure"]):
                problem = f"A deploy has changed the DAG in the middle of this run, which has not built {task_id} yet"
                raise Failure(Kind.MISMATCH, f"{problem}; clear the run to build it all anew.", retry=True)


def _among(values: dict[str, str], unique_ids: list[str]) -> dict[str, str]:
    return {uid: values[uid] for uid in unique_ids if uid in values}
