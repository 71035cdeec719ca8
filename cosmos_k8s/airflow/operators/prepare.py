"""The first task of a run: it holds the image to the manifest, decides what is built, and runs `on-run-start`."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec

from cosmos_k8s.airflow.assignment import Assignment, Outcome
from cosmos_k8s.airflow.operators.nodes import RunOperator
from cosmos_k8s.airflow.task import pod_request
from cosmos_k8s.airflow.task.dag_run import BUILT, DEFERRED, PREPARED, RELATIONS, SELECTED, Prepared
from cosmos_k8s.airflow.task.invocation import selection_flags
from cosmos_k8s.airflow.task.publishing import reporting_store_errors
from cosmos_k8s.airflow.task.store import Store, store_of
from cosmos_k8s.backends.kubernetes import status
from cosmos_k8s.backends.kubernetes.manifests import FALLBACK_USER, container
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.protocol.requests import Survey
from cosmos_k8s.settings.config import TestBehavior
from cosmos_k8s.state.artifacts import MANIFEST, SOURCES
from cosmos_k8s.state.history import History
from cosmos_k8s.state.paths import FINISHED, STARTED, Places
from cosmos_k8s.state.up_to_date import Basis, State, Touch, digest, manifest_of


class DbtPrepareOperator(RunOperator):
    _state: State | None = None
    _touches: Sequence[Touch] = ()
    _aside = False

    def survey(self, context: Any) -> Assignment:
        """The work, less all that needs the store."""
        run, form = self.dbt_run, self._form(context)
        render, execution = run.render_config, self.execution_config
        tests_matter = render.test_behavior is not TestBehavior.NONE
        selection = selection_flags(render.select, render.exclude, render.selector)
        selection += ["--indirect-selection", execution.test_indirect_selection]
        listed = sorted(run.plan.selected)
        survey = Survey(run.parents(), listed, tests_matter, list(form.select), list(form.exclude), selection=selection)
        work = self._assignment(
            context,
            "prepare",
            None,
            role="prepare",
            invocation_id=str(uuid.uuid4()),
            now=datetime.now(UTC).isoformat(),
            nodes=run.nodes,
            hooks=not execution.hooks_in_every_pod,
            survey=survey,
        )
        return replace(work, job=replace(work.job, command_flags=[*work.job.command_flags, *selection]))

    def assign(self, context: Any) -> Assignment:
        work, render, form = self.survey(context), self.dbt_run.render_config, self._form(context)
        job = replace(work.job, share_cache=self.project_config.partial_parse)
        if store := store_of(self.execution_config):
            job = replace(job, exports=[MANIFEST, SOURCES])
        self._aside = bool(form.vars or "--event-time-start" in job.command_flags)
        if store and render.state_select and job.survey:
            forced = bool(form.select or form.full_refresh or self._aside)
            survey = replace(job.survey, state_select=list(render.state_select), forced=forced)
            self._state = state = self._recall(store, context)
            current = state.up_to_date(self._touches) if state else ()
            if state and render.state_from:
                survey = replace(survey, up_to_date=dict.fromkeys(current))
                job = replace(job, command_flags=[*job.command_flags, "--defer", "--favor-state"])
            elif state:
                places = {uid: state.basis.relations.get(uid) for uid in current}
                survey = replace(survey, up_to_date=places, address=state.basis.address)
            job = replace(job, survey=survey, state=state.files if state else {})
        return replace(work, job=job)

    def conclude(self, context: Any, work: Assignment, outcome: Outcome) -> None:
        super().conclude(context, work, outcome)
        run, survey = self.dbt_run, outcome.report.survey
        if (store := store_of(self.execution_config)) and run.render_config.state_select:
            # Building on after a failure here would leave a state that no longer describes the tables.
            self._begin(store, context["run_id"], outcome)
        elif store:
            with reporting_store_errors(self, context):
                self._begin(store, context["run_id"], outcome)

        values = {RELATIONS: survey["relations"], SELECTED: survey["selected"]}
        if survey["selected"] is not None:
            chosen = set(survey["selected"]).intersection(run.nodes)
            self.log.info("This run has %s of the DAG's %s nodes.", len(chosen), len(run.nodes))
        else:
            chosen = set(run.nodes)
        if self._state and run.render_config.state_from:
            values[DEFERRED] = manifest_of(self._state.files[MANIFEST], run.read_by(chosen) - chosen)
        values[PREPARED] = msgspec.json.decode(msgspec.json.encode(self._prepared(context, work, outcome)))
        for key, value in values.items():
            if value is not None:
                context["ti"].xcom_push(key=key, value=value)

    def _recall(self, store: Store, context: Any) -> State | None:
        run, render = self.dbt_run, self.dbt_run.render_config
        history = History(store, Places(*render.state_from.split("/", 1)) if render.state_from else self.places)
        state, self._touches = history.state(FINISHED if render.state_from else STARTED), history.touches()
        if render.state_from:
            if state:
                return state
            problem = f"The artifact store {store.url} has no finished run of {render.state_from}"
            raise Failure(Kind.STORE, f"{problem}; run that DAG with this store, or correct state_from.", retry=False)
        if state and not state.built:
            built = context["ti"].xcom_pull(task_ids=f"{run.prefix}finish", key=BUILT, run_id=state.run_id) or {}
            state = replace(state, built=frozenset(built.get(state.basis.invocation_id, ())))
        # Other selectors may have let changes pass unbuilt.
        if state and state.basis.state_select in ([], list(render.state_select)):
            return state
        self.log.info("There is no state to compare with for this state_select, so everything is built.")
        return None

    def _begin(self, store: Store, run_id: str, outcome: Outcome) -> None:
        render, parsed, survey = self.dbt_run.render_config, outcome.report.parsed, outcome.report.survey
        manifest, sources = outcome.file(MANIFEST), outcome.files.get(SOURCES)
        untouched: set[str] = set()
        if self._state and not render.state_from and survey["selected"] is not None:
            untouched = self._state.up_to_date(self._touches).intersection(self.dbt_run.nodes)
            untouched.difference_update(survey["stale"], survey["selected"])
        basis = Basis(
            invocation_id=parsed["invocation_id"],
            dbt_version=parsed["dbt_version"],
            manifest_sha256=digest(manifest),
            state_select=list(render.state_select),
            address=parsed["target"],
            relations=survey["relations"],
            up_to_date=sorted(untouched),
            freshness=msgspec.json.decode(sources)["results"] if sources else [],
            touches=[touch.id for touch in self._touches],
        )
        History(store, self.places).begin(run_id, manifest, basis, aside=self._aside)

    def _prepared(self, context: Any, work: Assignment, outcome: Outcome) -> Prepared:
        base, parsed, survey = self.base_container_name, outcome.report.parsed, outcome.report.survey
        image, pinned, user = "", None, None
        if outcome.pod:
            ran, image = container(outcome.pod, base), container(pod_request.draft(self, context), base)["image"]
            pinned = status.pinned_image(outcome.pod, base, ran["image"])
            user = FALLBACK_USER if ran["securityContext"].get("runAsUser") == FALLBACK_USER else None
        return Prepared(
            # Those of the try that ran the hooks, which may have been an earlier one.
            invocation_id=parsed["invocation_id"],
            now=parsed["started_at"],
            clear_number=context["dag_run"].clear_number,
            inputs=self._inputs(context, work),
            image=image,
            pinned_image=pinned,
            user=user,
            fingerprint=parsed["fingerprint"],
            cache_secrets=outcome.cache_secrets,
            narrowed=survey["selected"] is not None,
            has_end_hooks=survey["has_end_hooks"],
            dbt_version=parsed["dbt_version"],
            aside=self._aside,
        )
