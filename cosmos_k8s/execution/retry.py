"""What a task does next, as pure functions of what it has saved. Nothing here reads, writes or waits.

A task may die at any moment, and its job may outlive it. So a job is first reserved, which cannot run dbt; then its
handle is saved (`starting`); and only then is it started. When it ends, what it did is saved (`ended`) before it is
removed. Whichever step a try dies at, the next one finds either the job or its results, or knows that both are lost:

    saved state                                   `decide`
    a job was started, and its end is not saved   Adopt it
    a node that must not run twice is in doubt    Refuse
    every node has a good result                  NothingLeft
    anything else                                 Start the nodes that have none
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace as change

from cosmos_k8s.execution.backend import Handle, JobEnd
from cosmos_k8s.execution.failure import Failure, Kind, NotStartedError, RootImageError
from cosmos_k8s.execution.results import NodeResult, Report
from cosmos_k8s.execution.spec import PodSettings, TaskSpec
from cosmos_k8s.execution.summary import compact
from cosmos_k8s.execution.verdict import judge
from cosmos_k8s.protocol.records import Parsed
from cosmos_k8s.protocol.requests import BuildNodes, Resumable
from cosmos_k8s.protocol.warehouse_errors import is_refused_login

# For images that would run as root. Others keep their own user, and OpenShift assigns one.
FALLBACK_USER = 65532


def present() -> str:
    return datetime.now(UTC).isoformat()


class RetryState(msgspec.Struct, frozen=True, kw_only=True):
    """It is stored, so a field keeps its name and a new one has a default."""

    max_tries: int = 0
    clear_number: int = 0  # of the DAG run, which clearing any task raises
    now: str = msgspec.field(default_factory=present)  # for microbatch models, where prepare has not fixed it
    job: Handle | None = msgspec.field(default=None, name="sent")
    unsafe: list[str] | None = None  # those of that job's nodes that must not run twice
    good: list[dict[str, Any]] = []  # results, as in XCom
    parsed: Parsed | None = None  # by the job that gave them
    modes: list[str] = []  # that they were built with
    contexts: list[Any] = []  # the good nodes' `Result.context`, as pairs in their order
    in_doubt: list[str] = msgspec.field(default_factory=list, name="doubtful")
    windows: dict[str, str] = {}  # of the microbatch models that are not yet built whole
    queries_unconfirmed: bool = False  # a job may have left some running
    began: str = msgspec.field(default_factory=present)  # before any of its jobs
    memory: str | None = None
    user: int | None = None
    own_pod: bool = False  # a warm pod ran out of memory under it, or its credentials were refused

    def report(self) -> Report:
        return Report(parsed=self.parsed, modes=self.modes, results=self.results(), contexts=dict(self.contexts))

    def results(self) -> dict[str, NodeResult]:
        return {result.unique_id: result for result in msgspec.convert(self.good, list[NodeResult])}


@dataclass(frozen=True)
class Adopt:
    job: Handle


@dataclass(frozen=True)
class Refuse:
    failure: Failure


@dataclass(frozen=True)
class NothingLeft:
    pass


@dataclass(frozen=True)
class Start:
    spec: TaskSpec


@dataclass(frozen=True)
class Ending:
    state: RetryState
    report: Report  # with the good results of earlier jobs
    failure: Failure | None
    at_once: bool  # another job in this same try would cure the failure


def resume(saved: RetryState | None, *, try_number: int, max_tries: int, retries: int, clear_number: int) -> RetryState:
    """Return the state that a try begins with. A cleared task keeps only the batches that it had left unbuilt."""
    fresh = RetryState(max_tries=max_tries, clear_number=clear_number)
    if saved is None:
        return fresh
    # Clearing sets max_tries to the tries so far plus `retries`. If a deploy lowered those, it may not change.
    as_if_cleared = max_tries == try_number - 1 + retries
    if saved.max_tries != max_tries or (as_if_cleared and saved.clear_number != clear_number):
        return change(fresh, windows=saved.windows)
    return saved


def decide(state: RetryState, spec: TaskSpec) -> Adopt | Refuse | NothingLeft | Start:
    if state.job:
        return Adopt(state.job)
    if state.in_doubt:
        return Refuse(_forbid_retry(Failure(Kind.STOPPED, "The last try was cut short.", retry=True), state))
    request, where, done = spec.request, spec.where, list(state.results())
    # A subprocess runs on-run-end too, which may be what failed.
    if isinstance(request, BuildNodes) and not request.invocation.dbt_executable and set(request.nodes).issubset(done):
        return NothingLeft()

    since = state.began if state.queries_unconfirmed else None
    invocation = replace(request.invocation, now=request.invocation.now or state.now, unconfirmed_since=since)
    graph = [*invocation.graph, *(parts["graph"] for _, parts in state.contexts if "graph" in parts)]
    request = replace(request, invocation=replace(invocation, graph=graph))
    if isinstance(request, Resumable):
        request = replace(request, done=done, windows=_earliest(request.windows, state.windows, done))
    if isinstance(where, PodSettings):
        warm = where.warm and replace(where.warm, wanted=where.warm.wanted and not state.own_pod)
        where = replace(where, warm=warm, user=state.user or where.user, memory=state.memory)
    return Start(replace(spec, request=request, where=where))


def starting(state: RetryState, spec: TaskSpec, job: Handle) -> RetryState:
    windows = spec.request.windows if isinstance(spec.request, Resumable) else {}
    return change(state, job=job, unsafe=sorted(spec.unsafe), windows=windows)


def ended(state: RetryState, spec: TaskSpec, end: JobEnd) -> Ending:
    own = end.report or Report()
    report = replace(
        own,
        parsed=own.parsed or state.parsed,
        modes=sorted({*state.modes, *own.modes}),
        results=state.results() | own.results,
        contexts=dict(state.contexts) | own.contexts,
    )
    failure = end.failure or judge(spec.request, report)

    good = {uid: result for uid, result in report.results.items() if result.good and result.kind != "operation"}
    lost = end.report is None and end.may_have_run
    at_risk = set(spec.unsafe if state.unsafe is None else state.unsafe) if lost else own.writing
    left_queries = lost or (own.started and not (own.end and own.end.queries_ended))
    after = change(
        state,
        job=None,
        good=compact(good.values()),
        parsed=report.parsed,
        modes=report.modes,
        contexts=[[uid, parts] for uid, parts in report.contexts.items() if parts and uid in good],
        in_doubt=sorted(at_risk - good.keys()) if state.job else [],
        windows=_earliest(state.windows, own.windows, list(good)),
        queries_unconfirmed=state.queries_unconfirmed or bool(state.job and left_queries),
    )
    if failure is None:
        return Ending(after, report, None, at_once=False)
    if after.in_doubt:
        return Ending(after, report, _forbid_retry(failure, after), at_once=False)
    return _adapt(after, report, failure, end)


def _adapt(state: RetryState, report: Report, failure: Failure, end: JobEnd) -> Ending:
    """Change what the next job runs in, where that can cure the failure."""
    if isinstance(failure, RootImageError) and not state.user:
        return Ending(change(state, user=FALLBACK_USER), report, failure, at_once=True)
    out_of_memory = failure.kind is Kind.OUT_OF_MEMORY
    if end.container and end.container.shared:
        # A warm pod keeps what its environment and its entrypoint gave it, and a token among that can expire.
        if out_of_memory or (failure.kind is Kind.WAREHOUSE and is_refused_login(failure.message)):
            moved = failure.adding("It runs again in a pod of its own.")
            return Ending(change(state, own_pod=True), report, moved, at_once=failure.retry)
    elif end.container and out_of_memory and "memory" in end.container.resources.get("limits", {}):
        if memory := end.container.more_memory:
            return Ending(change(state, memory=memory), report, failure.adding(f"A retry gets {memory}."), False)
        failure = failure.adding("No retry may have more (max_memory).", retry=False)
    return Ending(state, report, failure, at_once=isinstance(failure, NotStartedError))


def _forbid_retry(failure: Failure, state: RetryState) -> Failure:
    warning = (
        f"{', '.join(state.in_doubt[:5])} may already have written rows, and a second run could leave them wrong, "
        "so the task is not retried: check the table, then clear the task."
    )
    return failure.adding(warning, retry=False) if failure.retry else failure


def _earliest(some: dict[str, str], others: dict[str, str], built: list[str]) -> dict[str, str]:
    unbuilt = sorted((some.keys() | others.keys()).difference(built))
    return {uid: min(filter(None, (some.get(uid), others.get(uid))), key=datetime.fromisoformat) for uid in unbuilt}
