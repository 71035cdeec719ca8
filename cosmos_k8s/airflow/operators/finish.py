"""The last task of a run: it runs `on-run-end` with the whole run's results, merges them, and removes the pods."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from cosmos_k8s.airflow.compat.versions import exceptions
from cosmos_k8s.airflow.operators.run import RunOperator
from cosmos_k8s.airflow.task import macro_context, state
from cosmos_k8s.airflow.task.dag_run import ACTIVE_STATES, task_states
from cosmos_k8s.airflow.task.host import UnsavedHost
from cosmos_k8s.airflow.task.prepared import ENDED, RESULTS, SELECTED, Prepared
from cosmos_k8s.airflow.task.spec import backend_of, task_instance, where_to_run
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.results import NodeResult
from cosmos_k8s.execution.run import TaskOutcome, run
from cosmos_k8s.execution.spec import TaskSpec
from cosmos_k8s.execution.summary import compact
from cosmos_k8s.protocol.requests import Finish
from cosmos_k8s.state.history import TaskResults

_HAS_BEGUN = ("success", "skipped", "running", "deferred")
# For each trigger rule, the states of its upstream under which a task is sure to run.
_RUNS_AFTER = {
    "all_success": {"success"},
    "none_failed_min_one_success": {"success"},
    "none_failed": {"success", "skipped"},
}


class DbtFinishOperator(RunOperator):
    """It needs a job only for the hooks."""

    _prepared: Prepared | None = None
    _gathered: list[TaskResults] | None = None
    _hook_results: tuple[NodeResult, ...] = ()
    _has_hooks = False

    def task_spec(self, context: Any) -> TaskSpec | None:
        self._prepared = prepared = self.dbt_run.prepared(context)
        self._has_hooks = bool(prepared and prepared.has_end_hooks)
        # Whatever a dead worker left running is stopped before the hooks.
        self._sweep(context, nodes=True, prepare=not self._has_hooks)
        if prepared is None:
            raise exceptions.AirflowSkipException("prepare did not run, so there is no dbt run to finish.")
        if not self._has_hooks:
            return None
        tasks = self._gather(context, prepared)
        built = compact(each for task in tasks for each in task.results if each.kind != "source")
        ran = (task.task_id for task in tasks if task.attempt)
        results, graph = macro_context.for_end_hooks(context, prepared, ran, built)
        request = Finish(results=results, hooks=self.execution_config.hooks_in_every_pod)
        return self.run_spec(
            context, "on-run-end", prepared, lambda given: replace(request, invocation=replace(given, graph=graph))
        )

    def conclude(self, context: Any, spec: TaskSpec, outcome: TaskOutcome) -> None:
        self._hook_results = tuple(outcome.report.results.values())
        if outcome.failure:
            raise outcome.failure

    def perform(self, context: Any, event: dict[str, Any] | None) -> dict[str, Any] | None:
        """prepare's pod holds the parse cache for the hooks' pod, and goes however they end."""
        try:
            summary = super().perform(context, event) if context["ti"].task_id == self.task_id else self._redo(context)
        except (Exception, exceptions.AirflowTaskTimeout):
            with suppress(Failure):
                self._end(context)
            raise
        self._end(context)
        self._check_plan(context)
        return summary

    def _redo(self, context: Any) -> Any:
        """In a node's task, whose own state and results must stay as they are."""
        self.deferrable = False
        if spec := self.task_spec(context):
            host = UnsavedHost(context)
            self.conclude(context, spec, run(spec, backend_of(self, context, spec.where, host), host))

    def _end(self, context: Any) -> None:
        if prepared := self._prepared:

            def tasks() -> list[TaskResults]:
                hooks = TaskResults(context["ti"].task_id, context["ti"].try_number, list(self._hook_results))
                return [self._reported(context, self.dbt_run.prepare_id)[0], *self._gather(context, prepared), hooks]

            state.end(self, context, prepared, tasks)
        if self._has_hooks:
            self._sweep(context, nodes=False, prepare=True)

    def _check_plan(self, context: Any) -> None:
        """Airflow forgets a task that a deploy removes, and would let the run pass without it."""
        layout, prepared = self.dbt_run, self._prepared
        if prepared and (tasks := layout.tasks_of_run(context, prepared)) is not layout.tasks:
            for task in self._gather(context, prepared):
                is_kept = task.task_id in layout.tasks and layout.tasks[task.task_id].nodes
                if task.task_id in tasks and not is_kept and not all(each.good for each in task.results):
                    problem = f"A deploy removed the task {task.task_id} before this run had built its nodes"
                    raise Failure(Kind.MISMATCH, f"{problem}; clear the run to build it all anew.", retry=False)

    def _gather(self, context: Any, prepared: Prepared) -> list[TaskResults]:
        """As under `dbt build`, a node that never ran counts as skipped."""
        if self._gathered is None:
            layout, tasks = self.dbt_run, []
            planned = layout.tasks_of_run(context, prepared)
            everything = (*layout.plan.selected, *(uid for work in planned.values() for uid in work.nodes))
            wanted = set(layout.from_prepare(context, SELECTED) if prepared.narrowed else everything)
            for task_id, work in planned.items():
                if nodes := [uid for uid in work.nodes if uid in wanted]:
                    task, failure = self._reported(context, task_id, prepared.invocation_id)
                    given = {result.unique_id: result for result in task.results}
                    results = [
                        given.get(uid)
                        or NodeResult(unique_id=uid, status="error" if failure else "skipped", message=failure)
                        for uid in nodes
                        if uid in given or not uid.startswith("source.")
                    ]
                    tasks.append(TaskResults(task.task_id, task.attempt, results))
            built = [result for task in tasks for result in task.results if result.kind != "source"]
            no_ops = msgspec.convert(layout.no_op_results(wanted, compact(built)), list[NodeResult])
            self._gathered = [*tasks, TaskResults(self.task_id, None, no_ops)]
        return self._gathered

    def _reported(self, context: Any, task_id: str, invocation_id: str | None = None) -> tuple[TaskResults, str | None]:
        summary = context["ti"].xcom_pull(task_ids=task_id, key=RESULTS) or {}
        if invocation_id and summary.get("invocation_id") not in (None, invocation_id):
            summary = {}  # from before prepare was cleared
        results = msgspec.convert(summary.get("results", ()), list[NodeResult])
        return TaskResults(task_id, summary.get("attempt"), results), (summary.get("failure") or {}).get("message")

    def _sweep(self, context: Any, *, nodes: bool, prepare: bool) -> None:
        layout, task = self.dbt_run, replace(task_instance(context), prepare_id=self.dbt_run.prepare_id)
        task_ids = {*layout.tasks, *layout.tasks_of_run(context, self._prepared), layout.prepare_id}
        states = task_states(context) if context["dag_run"].clear_number else {}  # someone may have cleared a task
        active = {other for other in task_ids - {task.task_id} if states.get(other) in ACTIVE_STATES}
        doomed = task_ids - active - {layout.prepare_id} if nodes else set()
        if prepare and not active:
            doomed.add(layout.prepare_id)
        where = where_to_run(self, context, self.airflow_id(self._prepared))
        backend_of(self, context, where, UnsavedHost(context)).sweep(task, doomed, active | {layout.finish_id})


def finish_if_last(operator: RunOperator, context: Any, ended: str) -> None:
    """Do finish's work again, for a node's task that has `ended` after it, unless another is sure to come later.

    Each task says that it has ended before it looks at the others, so of two that end together at least one does it.
    """
    layout, ti = operator.dbt_run, context["ti"]
    ti.xcom_push(key=ENDED, value=ended)
    if task_states(context, [layout.finish_id]).get(layout.finish_id) not in _HAS_BEGUN:
        return
    states = task_states(context) | {ti.task_id: ended}
    for task_id, work in layout.tasks.items():
        if states.get(task_id) == "running":
            states[task_id] = ti.xcom_pull(task_ids=task_id, key=ENDED) or "running"
        will_run = states.get(task_id) in ACTIVE_STATES
        if states.get(task_id) is None and (task := operator.dag.task_dict.get(task_id)):
            will_run = {states.get(other) for other in task.upstream_task_ids} <= _RUNS_AFTER.get(
                task.trigger_rule, set()
            )
        if will_run and work.nodes:
            return
        if (
            will_run
            and task_id in operator.dag.task_dict
            and operator.dag.task_dict[task_id].task_type == "EmptyOperator"
        ):
            states[task_id] = "success"
    if layout.prepared(context):
        operator.log.info(
            "finish was not cleared with this task, which therefore runs on-run-end and merges the results."
        )
        finish: Any = operator.dag.get_task(layout.finish_id).prepare_for_execution()
        finish.render_template_fields(context)
        try:
            finish.perform(context, None)
        except Failure as failure:
            # Clearing this task would build its nodes again.
            problem = (
                f"finish's work failed after this task's own: mark this task as success, then clear {finish.task_id}."
            )
            raise Failure(failure.kind, f"{problem}\n{failure.message}", retry=failure.retry) from None
