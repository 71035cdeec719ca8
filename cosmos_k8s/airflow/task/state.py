"""What prepare, the nodes' tasks and finish each do with the artifact store and the state in it."""

import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec

from cosmos_k8s.airflow.task.arguments import OperatorArguments
from cosmos_k8s.airflow.task.dag_run import ACTIVE_STATES, RunLayout
from cosmos_k8s.airflow.task.form import Form
from cosmos_k8s.airflow.task.host import AirflowHost
from cosmos_k8s.airflow.task.prepared import Prepared
from cosmos_k8s.airflow.task.publishing import reporting_store_errors
from cosmos_k8s.airflow.task.store import Store, store_of
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.run import TaskOutcome
from cosmos_k8s.execution.spec import TaskSpec
from cosmos_k8s.protocol.requests import BuildNodes, Invocation, Prepare
from cosmos_k8s.state.artifacts import MANIFEST, SOURCES
from cosmos_k8s.state.history import History, TaskResults
from cosmos_k8s.state.paths import FINISHED, STARTED, StorePaths
from cosmos_k8s.state.up_to_date import Previous, RunState, Write, digest, manifest_of, narrowed

# XCom keys.
DEFERRED = "dbt_deferred"
WRITE = "dbt_write"


class RunStart:
    """prepare's part."""

    def __init__(self, operator: OperatorArguments, context: Any, run: RunLayout, form: Form) -> None:
        self._operator, self._context, self._run, self._form = operator, context, run, form
        self._store, self._render = store_of(operator.execution_config), run.render_config
        self._previous = Previous()
        self.trial = False

    def compare(self, request: Prepare) -> Prepare:
        """Return the request, with the state that dbt is to compare with."""
        form, render = self._form, self._render
        self.trial = bool(
            form.vars or request.invocation.no_window or "--event-time-start" in request.invocation.command_flags
        )
        if self._store:
            request = replace(request, exports=[MANIFEST, SOURCES])
        if not (self._store and render.state_select):
            return request
        self._previous = previous = self._read(self._store)
        forced = bool(form.select or form.full_refresh or self.trial)
        comparison = previous.comparison(render.state_select, forced=forced, same_tables=not render.state_from)
        if render.state_from:
            return replace(request, comparison=comparison, invocation=_deferring(request.invocation, previous.files))
        return replace(request, comparison=comparison, invocation=replace(request.invocation, state=previous.files))

    def begin(self, outcome: TaskOutcome) -> None:
        """Once prepare's job is green."""
        if self._store and self._render.state_select:
            self._begin(self._store, outcome)  # without it, the next run would build all of this run's nodes again
        elif self._store:
            with reporting_store_errors(self._operator, self._context):
                self._begin(self._store, outcome)
        if self._render.state_from and (resolved := outcome.report.resolved):
            nodes = self._run.nodes
            chosen = set(nodes).intersection(nodes if resolved.selected is None else resolved.selected)
            deferred = manifest_of(self._previous.files[MANIFEST], self._run.read_by(chosen) - chosen)
            self._context["ti"].xcom_push(key=DEFERRED, value=deferred)

    def _read(self, store: Store) -> Previous:
        other, parents = self._render.state_from, self._run.parents()
        if other:
            history = History(store, StorePaths(*other.split("/", 1)))
            if (previous := history.previous(FINISHED, parents, lambda write: True, time.time())).state:
                return previous
            problem = f"The artifact store {store.url} has no finished run of {other}"
            raise Failure(Kind.STORE, f"{problem}; run that DAG with this store, or correct state_from.", retry=False)
        previous = History(store, self._operator.store_paths).previous(STARTED, parents, self._is_active, time.time())
        # Other selectors may have let changes pass unbuilt.
        if previous.state and previous.state.state_select == list(self._render.state_select):
            return previous
        self._operator.log.info("There is no state to compare with for this state_select, so everything is built.")
        return Previous(seen_writes=previous.seen_writes, writes_since=previous.writes_since)

    def _is_active(self, write: Write) -> bool:
        ti = self._context["ti"]
        states = ti.get_task_states(dag_id=ti.dag_id, task_ids=[write.task_id], run_ids=[write.run_id])
        return any(state in ACTIVE_STATES for state in states.get(write.run_id, {}).values())

    def _begin(self, store: Store, outcome: TaskOutcome) -> None:
        run, parsed, resolved = self._run, outcome.report.parsed, outcome.report.resolved
        assert parsed and resolved
        manifest, sources = outcome.file(MANIFEST), outcome.exports.files.get(SOURCES)
        previous = self._previous if _records_writes(run) else Previous()
        state = RunState(
            invocation_id=parsed.invocation_id,
            dbt_version=parsed.dbt_version,
            manifest_sha256=digest(manifest),
            state_select=list(self._render.state_select) if _records_writes(run) else [],
            address=parsed.target,
            relations=resolved.relations,
            up_to_date=previous.left_alone(resolved, run.nodes, run.parents()),
            freshness=msgspec.json.decode(sources)["results"] if sources else [],
            seen_writes=previous.seen_writes,
            writes_since=previous.writes_since,
        )
        history = History(store, self._operator.store_paths)
        history.begin(self._context["run_id"], manifest, state, compare_next=not self.trial)


def with_deferral(context: Any, run: RunLayout, request: BuildNodes) -> BuildNodes:
    """Return a node's request, with the state that it defers to."""
    if run.render_config.state_from and (deferred := run.from_prepare(context, DEFERRED)):
        # It has only the nodes that this run does not build, so favouring it cannot hide a parent's new table.
        files = {MANIFEST: narrowed(deferred, run.read_by(request.nodes))}
        return replace(request, invocation=_deferring(request.invocation, files))
    return request


def recording_write(
    operator: OperatorArguments,
    context: Any,
    run: RunLayout,
    prepared: Prepared | None,
    spec: TaskSpec,
    event: dict[str, Any] | None,
    job: Callable[[], TaskOutcome],
) -> TaskOutcome:
    """Run a node's job between the two records of its Write. Without the first, nothing is built."""
    assert isinstance(spec.request, BuildNodes)
    nodes = [uid for uid in spec.request.nodes if not uid.startswith("source.")]
    if not (nodes and _records_writes(run) and (store := store_of(operator.execution_config))):
        return job()
    ti, history = context["ti"], History(store, operator.store_paths)
    own_id = prepared.invocation_id if prepared and prepared.holds(context) and not prepared.trial else None
    if event is not None and (begun := ti.xcom_pull(task_ids=ti.task_id, key=WRITE)):
        write = msgspec.convert(begun, Write)
    else:
        # A job that an earlier try left may be older than prepare.
        adopts = AirflowHost(context, event).load().job is not None
        write = Write(
            id=uuid.uuid4().hex,
            nodes=nodes,
            run_id=ti.run_id,
            task_id=ti.task_id,
            started_at=time.time(),
            invocation_id=None if adopts else own_id,
        )
        history.record(write)
        if operator.deferrable:
            ti.xcom_push(key=WRITE, value=msgspec.to_builtins(write))

    outcome = job()
    ended = msgspec.structs.replace(
        write,
        ended_at=time.time(),
        good=[result.unique_id for result in outcome.new_results if result.good],
        relations=[f"{each.database}.{each.schema}.{each.alias}" for each in outcome.new_results],
        invocation_id=own_id if own_id == write.invocation_id and not outcome.report.modes else None,
    )
    with reporting_store_errors(operator, context):
        history.record(ended)
    return outcome


def end(operator: OperatorArguments, context: Any, prepared: Prepared, gather: Callable[[], list[TaskResults]]) -> None:
    """finish's part, which a node's task does again if it is cleared without finish."""
    if store := store_of(operator.execution_config):
        tasks, history = gather(), History(store, operator.store_paths)
        with reporting_store_errors(operator, context, loudly=True):
            history.end(context["run_id"], tasks, prepared.dbt_version, prepared.invocation_id)


def _records_writes(run: RunLayout) -> bool:
    """Only a DAG that compares with its own state needs to."""
    return bool(run.render_config.state_select and not run.render_config.state_from)


def _deferring(invocation: Invocation, files: dict[str, str]) -> Invocation:
    return replace(invocation, state=files, command_flags=[*invocation.command_flags, "--defer", "--favor-state"])
