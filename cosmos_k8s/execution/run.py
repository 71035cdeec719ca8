"""One try of a task: take the steps that retry.py decides on, with a backend, and save the state between them."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cosmos_k8s.execution import retry
from cosmos_k8s.execution.backend import Backend, Container, Deferred, Exports, Job, JobEnd
from cosmos_k8s.execution.failure import Failure, KilledError, Kind, LostError
from cosmos_k8s.execution.host import Host
from cosmos_k8s.execution.results import NodeResult, Report
from cosmos_k8s.execution.spec import TaskSpec
from cosmos_k8s.execution.verdict import Verdict, verdicts
from cosmos_k8s.protocol import claims
from cosmos_k8s.protocol.requests import ListRelations, RunCommand

log = logging.getLogger(__name__)

# An adopted job, a root image, a warm pod that was just ending, one that ran out of memory, then the task's own.
_MAX_JOBS = 5


@dataclass(frozen=True)
class TaskOutcome:
    report: Report  # with the good results of earlier tries
    failure: Failure | None
    verdicts: dict[str, Verdict]
    new_results: list[NodeResult]  # of this try's jobs
    container: Container | None = None
    exports: Exports = field(default_factory=Exports)

    @property
    def exit_code(self) -> int | None:
        """dbt's, or else that of its container."""
        ended = self.report.end or self.container
        return ended.exit_code if ended else None

    def file(self, name: str) -> bytes:
        if name not in self.exports.files:
            problem = f"{name} could not be read from the pod; Airflow needs to get and create pods/exec for that."
            raise Failure(Kind.STORE, problem, retry=True)
        return self.exports.files[name]


def run(spec: TaskSpec, backend: Backend, host: Host) -> TaskOutcome:
    """Raise Deferred if the job is to run on without this worker."""
    return _Try(backend, host).run(spec)


class _Try:
    def __init__(self, backend: Backend, host: Host) -> None:
        self._backend, self._host = backend, host
        self._state = host.load()
        self._new_results: list[NodeResult] = []

    def run(self, spec: TaskSpec) -> TaskOutcome:
        try:
            for _ in range(_MAX_JOBS):
                match retry.decide(self._state, spec):
                    case retry.NothingLeft():
                        return self._without_job(spec, None)
                    case retry.Refuse(failure):
                        return self._without_job(spec, failure)
                    case retry.Adopt() as step:
                        outcome, again = self._adopt(spec, step)
                    case retry.Start(next_spec) if isinstance(spec.request, RunCommand) and spec.claims is None:
                        outcome, again = self._start(_listing(next_spec, spec.request))
                        if not outcome.failure:
                            spec = _with_claims(spec, spec.request, outcome.report)
                            return self.run(spec)
                    case retry.Start(next_spec):
                        outcome, again = self._start(next_spec)
                if not (outcome.failure and again):
                    break
                log.warning("The task goes on with another job after this: %s", outcome.failure.message)
        except Failure as failure:  # the state is as last saved, so the next try looks for any job that was started
            return self._without_job(spec, failure)
        return outcome

    def _adopt(self, spec: TaskSpec, step: retry.Adopt) -> tuple[TaskOutcome, bool]:
        try:
            job = self._backend.find(spec, step.job)
        except LostError as lost:
            outcome, _ = self._conclude(spec, None, JobEnd(None, lost))
        else:
            outcome, _ = self._follow(spec, job, start=False)
        # An earlier try's mishap should not use up this one as well.
        return outcome, bool(outcome.failure and outcome.failure.retry) and not self._host.resuming

    def _start(self, spec: TaskSpec) -> tuple[TaskOutcome, bool]:
        self._host.check()
        try:
            job = self._backend.reserve(spec)
        except Failure as failure:
            return self._conclude(spec, None, JobEnd(None, failure, may_have_run=False))
        return self._follow(spec, job, start=True)

    def _follow(self, spec: TaskSpec, job: Job, *, start: bool) -> tuple[TaskOutcome, bool]:
        try:
            if start:
                if not isinstance(spec.request, ListRelations):  # which writes nothing, and is not worth adopting
                    self._save(retry.starting(self._state, spec, job.handle))
                job.start()
            end = job.follow()
        except Deferred:
            raise
        except Failure as failure:
            if isinstance(failure, KilledError) and spec.outlives_kill:
                raise
            end = _stop(job, failure)
        except BaseException as raised:  # Airflow's timeout is one
            if not spec.outlives_kill:
                with suppress(Failure):
                    self._conclude(spec, job, _stop(job, Failure(Kind.STOPPED, repr(raised), retry=True)))
            raise
        return self._conclude(spec, job, end)

    def _conclude(self, spec: TaskSpec, job: Job | None, end: JobEnd) -> tuple[TaskOutcome, bool]:
        ending = retry.ended(self._state, spec, end)
        self._save(ending.state)
        self._new_results += end.report.results.values() if end.report else ()
        exports = job.release(green=not ending.failure) if job else Exports()
        nodes = verdicts(spec.request, ending.report, self._state.in_doubt)
        outcome = TaskOutcome(ending.report, ending.failure, nodes, self._new_results, end.container, exports)
        return outcome, ending.at_once

    def _without_job(self, spec: TaskSpec, failure: Failure | None) -> TaskOutcome:
        report = Report(results=self._state.results(), contexts=dict(self._state.contexts))
        return TaskOutcome(report, failure, verdicts(spec.request, report, self._state.in_doubt), self._new_results)

    def _save(self, state: retry.RetryState) -> None:
        if state != self._state:
            self._host.save(state)
            self._state = state


def _stop(job: Job, failure: Failure) -> JobEnd:
    try:
        return replace(job.stop(), failure=failure)
    except Failure:
        raise failure from None


def _listing(spec: TaskSpec, request: RunCommand) -> TaskSpec:
    listing = ListRelations(invocation=spec.request.invocation, command=request.command, selection=request.selection)
    return replace(spec, request=listing, claims=(), unsafe=frozenset())


def _with_claims(spec: TaskSpec, request: RunCommand, listed: Report) -> TaskSpec:
    if not (resolved := listed.resolved):
        return replace(spec, claims=(claims.EVERYTHING,))
    return replace(
        spec,
        request=replace(request, windows=resolved.windows),
        claims=claims.on_relations(resolved.relations, listed.target),
        unsafe=frozenset(resolved.unsafe or ()),
    )
