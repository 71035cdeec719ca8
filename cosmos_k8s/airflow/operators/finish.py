"""The last task of a run: it runs `on-run-end` with the whole run's results, merges them, and removes the pods."""

import time
from contextlib import suppress
from typing import Any

import msgspec

from cosmos_k8s.airflow.assignment import Assignment
from cosmos_k8s.airflow.compat.versions import exceptions
from cosmos_k8s.airflow.operators.nodes import RunOperator
from cosmos_k8s.airflow.task import pod_request
from cosmos_k8s.airflow.task.dag_run import BUILT, RESULTS, SELECTED, Prepared, task_states
from cosmos_k8s.airflow.task.publishing import reporting_store_errors
from cosmos_k8s.airflow.task.store import store_of
from cosmos_k8s.backends.kubernetes import diagnosis, names, status
from cosmos_k8s.backends.kubernetes.launch import is_disposable
from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.execution.results import NodeResult
from cosmos_k8s.execution.summary import compact
from cosmos_k8s.protocol.requests import NO_OP_NODES
from cosmos_k8s.state.history import History, TaskResults

_ACTIVE_STATES = ("scheduled", "queued", "running", "deferred", "restarting", "up_for_retry")


class DbtFinishOperator(RunOperator):
    """It needs a pod only for the hooks."""

    _gathered: list[TaskResults] | None = None

    def assign(self, context: Any) -> Assignment | None:
        run, prepared = self.dbt_run, self.dbt_run.prepared(context)
        needs_pod = prepared and prepared.has_end_hooks and not self.execution_config.hooks_in_every_pod
        # Whatever a dead worker left running is stopped before the hooks.
        task_ids = {run.prefix + task.id for task in run.plan.tasks}
        self._sweep(context, task_ids if needs_pod else {*task_ids, run.prepare_id}, wait=bool(needs_pod))
        if prepared is None:
            raise exceptions.AirflowSkipException("prepare did not run, so there is no dbt run to finish.")
        if not needs_pod:
            return None
        built = [each for task in self._gather(context, prepared) for each in task.results if each.kind != "source"]
        nodes = [result.unique_id for result in built if not result.unique_id.startswith(NO_OP_NODES)]
        return self._assignment(context, "on-run-end", prepared, role="finish", nodes=nodes, results=compact(built))

    def _perform(self, context: Any, event: dict[str, Any] | None) -> Any:
        """prepare's pod holds the parse cache for the hooks' pod, and goes however they end."""
        try:
            summary = super()._perform(context, event)
        except (Exception, exceptions.AirflowTaskTimeout):
            with suppress(Failure):
                self._sweep(context, {self.dbt_run.prepare_id})
            self._merge(context)
            raise
        self._merge(context)
        if self._attempt:
            self._sweep(context, {self.dbt_run.prepare_id})
        return summary

    def _merge(self, context: Any) -> None:
        if (store := store_of(self.execution_config)) and (prepared := self.dbt_run.prepared(context)):
            start, end = (self._reported(context, task_id)[0] for task_id in (self.dbt_run.prepare_id, self.task_id))
            tasks = [start, *self._gather(context, prepared), end]
            if self.dbt_run.render_config.state_select:  # for the next run, should the store fail now
                good = [result.unique_id for task in tasks for result in task.results if result.good]
                context["ti"].xcom_push(key=BUILT, value={prepared.invocation_id: good})
            with reporting_store_errors(self, context, loudly=True):
                History(store, self.places).end(context["run_id"], tasks, prepared.dbt_version, prepared.invocation_id)

    def _gather(self, context: Any, prepared: Prepared) -> list[TaskResults]:
        """As under `dbt build`, a node that never ran counts as skipped."""
        if self._gathered is None:
            run, tasks = self.dbt_run, []
            wanted = set(run.from_prepare(context, SELECTED) if prepared.narrowed else (*run.nodes, *run.plan.selected))
            for planned in run.plan.tasks:
                if nodes := [uid for uid in planned.nodes if uid in wanted]:
                    task, failure = self._reported(context, run.prefix + planned.id, prepared.invocation_id)
                    given = {result.unique_id: result for result in task.results}
                    results = [
                        given.get(uid)
                        or NodeResult(unique_id=uid, status="error" if failure else "skipped", message=failure)
                        for uid in nodes
                        if uid in given or not uid.startswith("source.")
                    ]
                    tasks.append(TaskResults(task.task_id, task.attempt, results))
            built = [result for task in tasks for result in task.results if result.kind != "source"]
            no_ops = msgspec.convert(run.no_op_results(wanted, compact(built)), list[NodeResult])
            self._gathered = [*tasks, TaskResults(self.task_id, None, no_ops)]
        return self._gathered

    def _reported(self, context: Any, task_id: str, invocation_id: str | None = None) -> tuple[TaskResults, str | None]:
        summary = context["ti"].xcom_pull(task_ids=task_id, key=RESULTS) or {}
        if invocation_id and summary.get("invocation_id") not in (None, invocation_id):
            summary = {}  # from before prepare was cleared
        results = msgspec.convert(summary.get("results", ()), list[NodeResult])
        return TaskResults(task_id, summary.get("attempt"), results), (summary.get("failure") or {}).get("message")

    def _sweep(self, context: Any, task_ids: set[str], *, wait: bool = False) -> None:
        if not self.execution_config.execution_mode.has_pods:
            return
        metadata = pod_request.draft(self, context)["metadata"]
        cluster = self.cluster(metadata["namespace"])
        pods = cluster.list_pods(names.selector({key: metadata["labels"][key] for key in ("dag_id", "run_id")}))
        left = {
            pod["metadata"]["name"]: task_id
            for pod in pods
            if (task_id := pod["metadata"].get("annotations", {}).get(names.TASK_ID)) in task_ids
            and is_disposable(pod, self.base_container_name)
        }
        states = task_states(context, list(set(left.values()))) if left else {}
        # Someone may have cleared a task meanwhile.
        doomed = [name for name, task_id in left.items() if states.get(task_id) not in _ACTIVE_STATES]
        for name in doomed:
            cluster.delete_pod(name)
        for name in doomed if wait else ():
            while (pod := cluster.read_pod(name)) and not status.has_ended(pod, self.base_container_name):
                if failure := diagnosis.stranded(pod):
                    raise failure
                time.sleep(0.5)
