"""The first task of a run: it holds the image to the manifest, decides what is built, and runs `on-run-start`."""

import re
import uuid
from dataclasses import replace
from typing import Any

import msgspec

from cosmos_k8s.airflow.operators.run import RunOperator, image_of
from cosmos_k8s.airflow.task.invocation import selection_flags
from cosmos_k8s.airflow.task.prepared import PLAN, PREPARED, SELECTED, Prepared, Start
from cosmos_k8s.airflow.task.state import RunStart
from cosmos_k8s.backends.kubernetes import names
from cosmos_k8s.execution.retry import present
from cosmos_k8s.execution.run import TaskOutcome
from cosmos_k8s.execution.spec import PodSettings, TaskSpec
from cosmos_k8s.protocol.requests import Invocation, Prepare
from cosmos_k8s.settings.config import TestBehavior


class DbtPrepareOperator(RunOperator):
    def request(self, context: Any, invocation: Invocation) -> Prepare:
        """Less all that needs the store."""
        run, form = self.dbt_run, self.form(context)
        render, execution = run.render_config, self.execution_config
        selection = selection_flags(render.select, render.exclude, render.selector)
        if "test_indirect_selection" in execution.model_fields_set:  # or else dbt's own settings decide
            selection += ["--indirect-selection", execution.test_indirect_selection]
        return Prepare(
            invocation=replace(invocation, invocation_id=str(uuid.uuid4()), now=present()),
            nodes=run.nodes,
            parents=run.parents(),
            listed=sorted(run.plan.selected),
            selection=selection,
            tests_matter=render.test_behavior is not TestBehavior.NONE,
            select=list(form.select),
            exclude=list(form.exclude),
            hooks=not execution.hooks_in_every_pod,
            share_cache=self.project_config.partial_parse,
        )

    def task_spec(self, context: Any) -> TaskSpec:
        self._state = state = RunStart(self, context, self.dbt_run, self.form(context))
        return self.run_spec(
            context, "prepare", None, lambda invocation: state.compare(self.request(context, invocation))
        )

    def conclude(self, context: Any, spec: TaskSpec, outcome: TaskOutcome) -> None:
        super().conclude(context, spec, outcome)
        run, parsed, resolved, container = (
            self.dbt_run,
            outcome.report.parsed,
            outcome.report.resolved,
            outcome.container,
        )
        assert parsed and resolved
        self._state.begin(outcome)
        if resolved.selected is not None:
            chosen = set(resolved.selected).intersection(run.nodes)
            self.log.info("This run has %s of the DAG's %s nodes.", len(chosen), len(run.nodes))

        where, execution = spec.where, self.execution_config
        prepared = Prepared(
            # Those of the try that ran the hooks, which may have been an earlier one.
            invocation_id=parsed.invocation_id,
            now=parsed.started_at or present(),
            clear_number=context["dag_run"].clear_number,
            airflow_id=where.manifest["metadata"]["labels"][names.AIRFLOW] if isinstance(where, PodSettings) else "",
            dbt_version=parsed.dbt_version,
            image=image_of(where),
            image_digest=container.image_digest if container else None,
            user=container.user if container else None,
            start=Start(spec.request.invocation.project_dir, execution.python_executable, execution.entrypoint),
            own_images=self._own_images(context) if image_of(where) else {},
            fingerprint=parsed.fingerprint,
            plan=run.digest,
            cache_secrets=outcome.exports.cache_secrets,
            inputs=self.inputs(context, spec),
            address=parsed.target,
            relations=resolved.relations,
            unsafe=resolved.unsafe or [],
            windows=resolved.windows,
            narrowed=resolved.selected is not None,
            has_end_hooks=resolved.has_end_hooks,
            trial=self._state.trial,
            run_context=outcome.report.run_context,
        )
        for key, value in {SELECTED: resolved.selected, PLAN: list(run.tasks.items()), PREPARED: prepared}.items():
            if value is not None:
                context["ti"].xcom_push(key=key, value=msgspec.json.decode(msgspec.json.encode(value)))

    def _own_images(self, context: Any) -> dict[str, str | None]:
        def named(task: RunOperator) -> object:
            image = task.image or task.execution_config.image
            if isinstance(image, str) and re.search(r"\{[{%].*\b(task|ti|task_instance)\b", image):
                return [task.task_id]  # only that task can render it
            return image or [task.pod_template_file, task.pod_template_dict, task.full_pod_spec]

        tasks = [task for task in self.dag.tasks if isinstance(task, RunOperator) and task.dbt_run is self.dbt_run]
        ours = named(next(task for task in tasks if task.task_id == self.task_id))  # as it was before rendering
        return {
            task.task_id: task.render_template(image, context) if isinstance(image, str) else None
            for task in tasks
            if (image := named(task)) != ours
        }
