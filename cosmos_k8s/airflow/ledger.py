"""Judges each pod or job of a try, and keeps what a later one must know."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec
from kubernetes.utils import parse_quantity

from cosmos_k8s.airflow.assignment import Assignment, Outcome
from cosmos_k8s.airflow.task.host import RetryState
from cosmos_k8s.backends.kubernetes import names
from cosmos_k8s.backends.kubernetes.manifests import Pod, container, more_memory
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.results import NodeResult, Report
from cosmos_k8s.execution.summary import compact
from cosmos_k8s.execution.verdict import guard_retry, judge
from cosmos_k8s.protocol.requests import Job
from cosmos_k8s.protocol.warehouse_errors import is_refused_login

if TYPE_CHECKING:
    from cosmos_k8s.airflow.operators.base import DbtOperator

_DEFAULT_MEMORY_GROWTH = 4


class Whereabouts(msgspec.Struct, frozen=True):
    pod: str  # or, with no cluster, a folder
    # In a warm pod, whose name a later one may bear.
    uid: str | None = None
    job: str | None = None


class Progress(msgspec.Struct, kw_only=True):
    max_tries: int
    clear_number: int  # of the DAG run, which clearing any task raises
    now: str
    sent: Whereabouts | None = None  # work whose results have not been taken
    good: list[dict[str, Any]] = []  # results, as in XCom
    doubtful: list[str] = []  # models that may have committed without a result
    windows: dict[str, str] = {}
    memory: str | None = None
    user: int | None = None
    own_pod: bool = False  # a warm pod ran out of memory under it, or its credentials were refused


class Ledger:
    def __init__(
        self, operator: "DbtOperator", context: Mapping[str, Any], work: Assignment, drafted: Pod, *, resuming: bool
    ) -> None:
        self._operator, self._context, self._work, self._drafted = operator, context, work, drafted
        self._state = RetryState(context)
        self.progress = _load(context, self._state, resuming=resuming)
        self._had_windows = bool(self.progress.windows)
        self._fresh: list[NodeResult] = []

    def earlier(self) -> dict[str, NodeResult]:
        return {result.unique_id: result for result in msgspec.convert(self.progress.good, list[NodeResult])}

    def remaining(self, job: Job) -> Job:
        """The job, less what earlier tries have done."""
        return replace(job, done=list(self.earlier()), windows=self.progress.windows, now=job.now or self.progress.now)

    def check_retry(self) -> None:
        if self.progress.doubtful:
            raise guard_retry(Failure(Kind.STOPPED, "The last try was cut short.", retry=True), self.progress.doubtful)

    def save(self, sent: Whereabouts | None) -> None:
        """Only if someone could read it."""
        self.progress.sent = sent
        ti = self._context["ti"]
        if ti.try_number <= ti.max_tries or self._operator.deferrable or self.progress.windows or self._had_windows:
            self._state.set(msgspec.to_builtins(self.progress))

    def give_up(self, failure: Failure) -> Outcome:
        return Outcome(Report(results=self.earlier()), failure, self._fresh)

    def record(self, pod: Pod | None, report: Report | None, failure: Failure | None, *, may_have_run: bool) -> Outcome:
        """Judge what came back, and store that before the pod is deleted."""
        progress, earlier = self.progress, self.earlier()
        if report is None:
            doubtful = set(self._work.fragile if may_have_run else ())
            report = Report()
        else:
            doubtful = set(report.writing)
        self._fresh += report.results.values()
        report.results = earlier | report.results
        failure = failure or judge(self._work.job, report, report.results)

        good = {uid: result for uid, result in report.results.items() if result.good and result.kind != "operation"}
        progress.good = compact(good.values())
        progress.doubtful = sorted(doubtful - good.keys())
        progress.windows = {uid: start for uid, start in (progress.windows | report.windows).items() if uid not in good}
        if failure and pod and names.WARM in pod["metadata"]["labels"]:
            # A warm pod keeps what its environment and its entrypoint gave it, and a token among that can expire.
            refused = failure.kind is Kind.WAREHOUSE and is_refused_login(failure.message)
            progress.own_pod = refused or failure.kind is Kind.OUT_OF_MEMORY
        elif failure and pod and failure.kind is Kind.OUT_OF_MEMORY:
            failure = self._grow(pod, failure)
        self.save(None)
        return Outcome(report, failure and guard_retry(failure, progress.doubtful), self._fresh, pod)

    def _grow(self, pod: Pod, failure: Failure) -> Failure:
        limit, first = (
            container(each, self._operator.base_container_name).get("resources", {}).get("limits", {}).get("memory")
            for each in (pod, self._drafted)
        )
        if not limit:
            return failure
        cap = self._operator.max_memory or str(parse_quantity(first or limit) * _DEFAULT_MEMORY_GROWTH)
        self.progress.memory = more_memory(limit, cap)
        if self.progress.memory is None:
            return Failure(failure.kind, f"{failure.message} No retry may have more (max_memory).", retry=False)
        return Failure(failure.kind, f"{failure.message} A retry gets {self.progress.memory}.", retry=True)


def _load(context: Mapping[str, Any], state: RetryState, *, resuming: bool) -> Progress:
    ti = context["ti"]
    fresh = Progress(
        max_tries=ti.max_tries, clear_number=context["dag_run"].clear_number, now=datetime.now(UTC).isoformat()
    )
    stored = state.get() if resuming or ti.try_number > 1 else None
    if stored is None:
        return fresh
    progress = msgspec.convert(stored, Progress)
    # Clearing sets max_tries to the tries so far plus `retries`. If a deploy lowered those, it may not change.
    as_if_cleared = ti.max_tries == ti.try_number - 1 + (context["task"].retries or 0)
    cleared = progress.max_tries != ti.max_tries or (as_if_cleared and progress.clear_number != fresh.clear_number)
    if resuming or not cleared:
        return progress
    # A cleared task runs every node again, and must still fill the batches that it had left unbuilt.
    fresh.windows = progress.windows
    return fresh
