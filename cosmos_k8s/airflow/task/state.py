"""What prepare, the nodes' tasks and finish each do with the artifact store and the state in it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from cosmos_k8s.airflow.task.arguments import OperatorArguments
from cosmos_k8s.airflow.task.dag_run import RunLayout
from cosmos_k8s.airflow.task.form import Form
from cosmos_k8s.airflow.task.prepared import Prepared
from cosmos_k8s.airflow.task.publishing import reporting_store_errors
from cosmos_k8s.airflow.task.store import Store, store_of
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.run import TaskOutcome
from cosmos_k8s.protocol.requests import BuildNodes, Invocation, Prepare, StateComparison
from cosmos_k8s.state.artifacts import MANIFEST, SOURCES
from cosmos_k8s.state.history import History, TaskResults
from cosmos_k8s.state.paths import FINISHED, STARTED, Places
from cosmos_k8s.state.up_to_date import Basis, State, Touch, digest, manifest_of, narrowed

# XCom keys.
DEFERRED = "dbt_deferred"
BUILT = "dbt_built"


class RunStart:
    """prepare's part."""

    def __init__(self, operator: OperatorArguments, context: Any, run: RunLayout, form: Form) -> None:
        self._operator, self._context, self._run, self._form = operator, context, run, form
        self._store, self._render = store_of(operator.execution_config), run.render_config
        self._state: State | None = None
        self._touches: Sequence[Touch] = ()
        self.aside = False

    def compare(self, request: Prepare) -> Prepare:
        """Return the request, with the state that dbt is to compare with."""
        form, render = self._form, self._render
        self.aside = bool(
            form.vars or request.invocation.no_window or "--event-time-start" in request.invocation.command_flags
        )
        if self._store:
            request = replace(request, exports=[MANIFEST, SOURCES])
        if not (self._store and render.state_select):
            return request
        forced = bool(form.select or form.full_refresh or self.aside)
        comparison = StateComparison(selectors=list(render.state_select), forced=forced)
        invocation = request.invocation
        self._state = state = self._recall(self._store)
        if state and render.state_from:
            comparison = replace(comparison, up_to_date=dict.fromkeys(state.up_to_date(self._touches)))
            invocation = _deferring(invocation, state.files)
        elif state:
            places = {uid: state.basis.relations.get(uid) for uid in state.up_to_date(self._touches)}
            comparison = replace(comparison, up_to_date=places, address=state.basis.address)
            invocation = replace(invocation, state=state.files)
        return replace(request, comparison=comparison, invocation=invocation)

    def begin(self, outcome: TaskOutcome) -> None:
        """Once prepare's job is green."""
        if self._store and self._render.state_select:
            # Building on after a failure here would leave a state that no longer describes the tables.
            self._begin(self._store, outcome)
        elif self._store:
            with reporting_store_errors(self._operator, self._context):
                self._begin(self._store, outcome)
        if self._state and self._render.state_from and (resolved := outcome.report.resolved):
            chosen = set(self._run.nodes).intersection(
                self._run.nodes if resolved.selected is None else resolved.selected
            )
            deferred = manifest_of(self._state.files[MANIFEST], self._run.read_by(chosen) - chosen)
            self._context["ti"].xcom_push(key=DEFERRED, value=deferred)

    def _recall(self, store: Store) -> State | None:
        render, own = self._render, self._operator.places
        history = History(store, Places(*render.state_from.split("/", 1)) if render.state_from else own)
        state, self._touches = history.state(FINISHED if render.state_from else STARTED), history.touches()
        if render.state_from:
            if state:
                return state
            problem = f"The artifact store {store.url} has no finished run of {render.state_from}"
            raise Failure(Kind.STORE, f"{problem}; run that DAG with this store, or correct state_from.", retry=False)
        if state and not state.built:
            built = self._context["ti"].xcom_pull(task_ids=self._run.finish_id, key=BUILT, run_id=state.run_id) or {}
            state = replace(state, built=frozenset(built.get(state.basis.invocation_id, ())))
        # Other selectors may have let changes pass unbuilt.
        if state and state.basis.state_select in ([], list(render.state_select)):
            return state
        self._operator.log.info("There is no state to compare with for this state_select, so everything is built.")
        return None

    def _begin(self, store: Store, outcome: TaskOutcome) -> None:
        render, parsed, resolved = self._render, outcome.report.parsed, outcome.report.resolved
        assert parsed and resolved
        manifest, sources = outcome.file(MANIFEST), outcome.exports.files.get(SOURCES)
        untouched: set[str] = set()
        if self._state and not render.state_from and resolved.selected is not None:
            untouched = self._state.up_to_date(self._touches).intersection(self._run.nodes)
            untouched.difference_update(resolved.stale or (), resolved.selected)
        basis = Basis(
            invocation_id=parsed.invocation_id,
            dbt_version=parsed.dbt_version,
            manifest_sha256=digest(manifest),
            state_select=list(render.state_select),
            address=parsed.target,
            relations=resolved.relations,
            up_to_date=sorted(untouched),
            freshness=msgspec.json.decode(sources)["results"] if sources else [],
            touches=[touch.id for touch in self._touches],
        )
        History(store, self._operator.places).begin(self._context["run_id"], manifest, basis, aside=self.aside)


def before_build(
    operator: OperatorArguments, context: Any, run: RunLayout, prepared: Prepared | None, request: BuildNodes
) -> BuildNodes:
    """A node's task's part. Return the request, with the state that it defers to."""
    if run.render_config.state_from and (deferred := run.from_prepare(context, DEFERRED)):
        # It has only the nodes that this run does not build, so favouring it cannot hide a parent's new table.
        files = {MANIFEST: narrowed(deferred, run.read_by(request.nodes))}
        request = replace(request, invocation=_deferring(request.invocation, files))
    is_usual = prepared and prepared.holds(context) and not prepared.aside
    if run.render_config.state_select and not is_usual and (store := store_of(operator.execution_config)):
        History(store, operator.places).touch(operator.task_id, request.nodes)
    return request


def end(
    operator: OperatorArguments,
    context: Any,
    run: RunLayout,
    prepared: Prepared,
    gather: Callable[[], list[TaskResults]],
) -> None:
    """finish's part, which a node's task does again if it is cleared without finish."""
    if store := store_of(operator.execution_config):
        tasks = gather()
        if run.render_config.state_select:  # for the next run, should the store fail now
            good = [result.unique_id for task in tasks for result in task.results if result.good]
            context["ti"].xcom_push(key=BUILT, value={prepared.invocation_id: good})
        with reporting_store_errors(operator, context, loudly=True):
            History(store, operator.places).end(context["run_id"], tasks, prepared.dbt_version, prepared.invocation_id)


def _deferring(invocation: Invocation, files: dict[str, str]) -> Invocation:
    return replace(invocation, state=files, command_flags=[*invocation.command_flags, "--defer", "--favor-state"])
