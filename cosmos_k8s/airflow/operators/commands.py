"""Operators that run one dbt command, with dbt's own selection and hooks. They need no manifest."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from airflow.sdk import ObjectStoragePath

from cosmos_k8s.airflow.operators.base import DbtOperator
from cosmos_k8s.airflow.task.connections import load_profile
from cosmos_k8s.airflow.task.form import Form
from cosmos_k8s.airflow.task.host import airflow_id
from cosmos_k8s.airflow.task.invocation import as_yaml, invocation_of, selection_flags
from cosmos_k8s.airflow.task.spec import make_spec
from cosmos_k8s.airflow.task.store import Store, store_of
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.execution.run import TaskOutcome
from cosmos_k8s.execution.spec import TaskSpec
from cosmos_k8s.protocol.requests import ExportFiles, RunCommand
from cosmos_k8s.state.artifacts import MANIFEST, SOURCES, task_artifacts

Selection = str | Sequence[str] | None


class DbtCommandOperator(DbtOperator):
    command: ClassVar[tuple[str, ...]]
    template_fields: Sequence[str] = (*DbtOperator.template_fields, "select", "exclude", "selector")

    def __init__(
        self, *, select: Selection = None, exclude: Selection = None, selector: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.select = select
        self.exclude = exclude
        self.selector = selector

    def command_arguments(self) -> list[str]:
        return selection_flags(self.select, self.exclude, self.selector)

    def task_spec(self, context: Any) -> TaskSpec:
        self.intercept(context)
        profile, subject = load_profile(self.profile_config), f"dbt {' '.join(self.command)}"
        invocation = invocation_of(self, context, profile, Form(), self.command[0])
        request = RunCommand(
            invocation=replace(invocation, command_flags=[*self.command_arguments(), *invocation.command_flags]),
            command=list(self.command),
            selection=selection_flags(self.select, self.exclude, self.selector),
        )
        marker = airflow_id() if self.execution_config.execution_mode.has_pods else ""
        spec = make_spec(self, context, subject, request, profile, marker)
        if self.command[0] in ("build", "run", "seed", "snapshot", "clone"):
            # Until dbt has been asked, any model that the command selects may be one that appends.
            return replace(
                spec, claims=None, unsafe=frozenset({subject} if self.command[0] in ("build", "run") else ())
            )
        return spec


class DbtBuildOperator(DbtCommandOperator):
    command = ("build",)


class DbtRunOperator(DbtCommandOperator):
    command = ("run",)


class DbtTestOperator(DbtCommandOperator):
    command = ("test",)


class DbtSeedOperator(DbtCommandOperator):
    command = ("seed",)


class DbtSnapshotOperator(DbtCommandOperator):
    command = ("snapshot",)


class DbtCloneOperator(DbtCommandOperator):
    """`state` is a folder in the pod that holds the manifest.json to clone from."""

    command = ("clone",)
    template_fields = (*DbtCommandOperator.template_fields, "state")

    def __init__(self, *, state: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.state = state

    def command_arguments(self) -> list[str]:
        return [*super().command_arguments(), *(["--state", self.state] if self.state else [])]


class DbtRunOperationOperator(DbtCommandOperator):
    command = ("run-operation",)
    template_fields = (*DbtCommandOperator.template_fields, "macro_name", "args")

    def __init__(self, *, macro_name: str, args: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.macro_name = macro_name
        self.args = args

    def command_arguments(self) -> list[str]:
        return [self.macro_name, *super().command_arguments(), "--args", as_yaml(self.args or {})]


class DbtSourceFreshnessOperator(DbtCommandOperator):
    """`select` also takes a source's bare name, or source.table. `output_path` gets sources.json, on failure too."""

    command = ("source", "freshness")
    template_fields = (*DbtCommandOperator.template_fields, "output_path")

    def __init__(self, *, output_path: str | None = None, output_conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.output_path = output_path and str(output_path)
        self.output_conn_id = output_conn_id

    def command_arguments(self) -> list[str]:
        return selection_flags(_sources(self.select), _sources(self.exclude), self.selector)

    def conclude(self, context: Any, spec: TaskSpec, outcome: TaskOutcome) -> None:
        if self.output_path and (sources := task_artifacts(outcome.report)[SOURCES])["results"]:
            path = ObjectStoragePath(self.output_path, conn_id=self.output_conn_id)
            if path.protocol in ("", "file", "local"):
                path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(json.dumps(sources).encode())
        super().conclude(context, spec, outcome)


class DbtDocsOperator(DbtCommandOperator):
    """Generates dbt's docs, and puts them in the artifact store."""

    command = ("docs", "generate")
    # The page goes last, and has the other two inside it.
    _FILES: ClassVar = {MANIFEST: MANIFEST, "catalog.json": "catalog.json", "static_index.html": "index.html"}

    def task_spec(self, context: Any) -> TaskSpec:
        self._store()
        self.cache_selected_only = False
        spec = super().task_spec(context)
        invocation = spec.request.invocation
        static = replace(invocation, command_flags=[*invocation.command_flags, "--static"])
        return replace(
            spec, request=ExportFiles(invocation=static, command=list(self.command), exports=list(self._FILES))
        )

    def conclude(self, context: Any, spec: TaskSpec, outcome: TaskOutcome) -> None:
        super().conclude(context, spec, outcome)
        files = {
            self.store_paths.docs(self.task_id, stored): outcome.file(name) for name, stored in self._FILES.items()
        }
        self._store().write(files)
        self.log.info("The docs are at %s/%s", self._store().url.rstrip("/"), list(files)[-1])

    def _store(self) -> Store:
        if not (store := store_of(self.execution_config)):
            raise ConfigError("DbtDocsOperator needs a place for the docs; set ExecutionConfig.artifact_store.")
        return store


def _sources(selection: Selection) -> list[str]:
    terms = (selection if isinstance(selection, str) else " ".join(selection or ())).split()
    return [term if set(term) & set(":+@,/") else f"source:{term}" for term in terms]
