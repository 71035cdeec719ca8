"""The base of every dbt task: make one spec, run it, and tell Airflow the outcome."""

from typing import Any

from cosmos_k8s.airflow.compat.versions import defer, exceptions
from cosmos_k8s.airflow.task import pod_request
from cosmos_k8s.airflow.task.arguments import OperatorArguments
from cosmos_k8s.airflow.task.assets import emit_assets
from cosmos_k8s.airflow.task.host import AirflowHost
from cosmos_k8s.airflow.task.publishing import call_back, publish
from cosmos_k8s.airflow.task.spec import backend_of, sample_pod
from cosmos_k8s.errors import CosmosK8sError
from cosmos_k8s.execution.backend import Deferred
from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.execution.results import Report
from cosmos_k8s.execution.run import TaskOutcome, run
from cosmos_k8s.execution.spec import TaskSpec
from cosmos_k8s.protocol.requests import Resumable
from cosmos_k8s.settings.values import detached


class DbtOperator(OperatorArguments):
    _report: Report | None = None

    def task_spec(self, context: Any) -> TaskSpec | None:
        """Return None if there is nothing to run."""
        raise NotImplementedError

    def conclude(self, context: Any, spec: TaskSpec, outcome: TaskOutcome) -> None:
        """Act on the outcome. Raising its failure fails the task."""
        if outcome.failure:
            raise outcome.failure
        emit_assets(self, context, outcome.report)

    def execute(self, context: Any) -> Any:
        return self.trigger_reentry(context, None)

    def trigger_reentry(self, context: Any, event: dict[str, Any] | None) -> Any:
        """The event only says that there is something to look at. The pod says what."""
        changeable = (name for name in self.template_fields if self.interceptors and name != "compiled_sql")
        rendered = {name: detached(getattr(self, name)) for name in changeable}
        try:
            summary = self.perform(context, event)
        except Deferred as deferred:
            self.pod = pod_request.to_object(deferred.pod)
            return defer(self, context)
        except CosmosK8sError as error:
            curable = isinstance(error, Failure) and error.retry
            raise (exceptions.AirflowException if curable else exceptions.AirflowFailException)(str(error)) from None
        finally:
            # Airflow stores the rendered fields again, and an interceptor may have added a secret.
            vars(self).update(rendered)
        if self.killed:
            raise exceptions.AirflowException("Airflow told the task to stop.")
        return summary if self.do_xcom_push else None

    def perform(self, context: Any, event: dict[str, Any] | None) -> dict[str, Any] | None:
        """Return the summary of the results."""
        if (spec := self.task_spec(context)) is None:
            return None
        outcome = self.run_job(context, spec, event)
        self._report, summary = outcome.report, publish(self, context, outcome, spec.request.invocation.invocation_id)
        if self.callback and isinstance(spec.request, Resumable) and outcome.report.results:
            self._call_back(context, outcome)
        if outcome.exit_code is not None and outcome.exit_code in self.skip_on_exit_code:
            raise exceptions.AirflowSkipException(f"dbt's exit code {outcome.exit_code} is in skip_on_exit_code.")
        self.conclude(context, spec, outcome)
        return summary

    def run_job(self, context: Any, spec: TaskSpec, event: dict[str, Any] | None) -> TaskOutcome:
        host = AirflowHost(context, event)
        return run(spec, backend_of(self, context, spec.where, host, event), host)

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        """The provider also asks this of a task that has failed."""
        from cosmos_k8s.airflow.task.openlineage import operator_lineage

        return operator_lineage(self._report or Report())

    def render_pod(self) -> str:
        """Return the task's pod as YAML, without running it. Templates are left as they are."""
        return pod_request.show(sample_pod(self, None))

    def dry_run(self) -> None:
        print(self.render_pod())

    def _call_back(self, context: Any, outcome: TaskOutcome) -> None:
        try:
            call_back(self, context, outcome.report)
        except Exception:
            if not outcome.failure:
                raise
            self.log.exception("callback failed.")  # dbt's failure decides on a retry, and is what alerts must carry
