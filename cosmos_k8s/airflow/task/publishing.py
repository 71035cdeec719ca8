"""Takes a task's outcome to all who may want it: XCom, the log, the task's page, the store and the user's callbacks."""

import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from cosmos_k8s.airflow.compat.versions import conf
from cosmos_k8s.airflow.manifest import place_manifest
from cosmos_k8s.airflow.task.arguments import OperatorArguments
from cosmos_k8s.airflow.task.prepared import RESULTS, STORE_ERROR
from cosmos_k8s.airflow.task.store import store_of
from cosmos_k8s.execution.backend import Container
from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.execution.results import Report
from cosmos_k8s.execution.run import TaskOutcome
from cosmos_k8s.execution.summary import describe_freshness, describe_usage, summarize
from cosmos_k8s.state.artifacts import MANIFEST, compiled_sql, task_artifacts

Context = Mapping[str, Any]


def publish(
    operator: OperatorArguments, context: Context, outcome: TaskOutcome, invocation_id: str | None
) -> dict[str, Any]:
    """Return the summary. Nothing here can change the task's verdict."""
    container, report, ti = outcome.container or Container(), outcome.report, context["ti"]
    summary = summarize(report, outcome.failure, container.resources, shared=container.shared)
    summary |= {"attempt": ti.try_number, "invocation_id": invocation_id}
    ti.xcom_push(key=RESULTS, value=summary)
    for result in outcome.new_results:
        if result.kind == "source":
            operator.log.info("Freshness of %s", describe_freshness(result))
    if report.end:
        operator.log.info("%s", describe_usage(summary["usage"]))
    _show_sql(operator, compiled_sql(report))

    if report.results and (store := store_of(operator.execution_config)):
        index = -1 if ti.map_index is None else ti.map_index
        files = {
            operator.store_paths.attempt(ti.run_id, ti.task_id, ti.try_number, name, index): content
            for name, content in _files(report).items()
        }
        with reporting_store_errors(operator, context):
            store.write(files)

    warned = [result for result in outcome.new_results if result.status == "warn"]
    messages = [describe_freshness(each) if each.kind == "source" else each.message for each in warned]
    warn(operator, context, [each.name for each in warned], messages)
    return summary


def warn(operator: OperatorArguments, context: Context, subjects: list[Any], messages: list[Any]) -> None:
    if operator.on_warning_callback and subjects:
        try:
            operator.on_warning_callback({**context, "test_names": subjects, "test_results": messages})
        except Exception:  # as with Airflow's own callbacks, the task's verdict stands
            operator.log.exception("on_warning_callback failed.")


@contextmanager
def reporting_store_errors(operator: OperatorArguments, context: Context, *, loudly: bool = False) -> Iterator[None]:
    """Failing the task instead would hold back good data, and its retry could run hooks again."""
    try:
        yield
    except Failure as failure:
        operator.log.error("%s", failure.message)
        context["ti"].xcom_push(key=STORE_ERROR, value=failure.message)
        warn(operator, context, ["artifact store"] if loudly else [], [failure.message])


def call_back(operator: OperatorArguments, context: Context, report: Report) -> None:
    """Call `callback` with a folder that holds what dbt would have left in the project's."""
    given: Any = operator.callback if isinstance(operator.callback, list | tuple) else [operator.callback]
    with TemporaryDirectory() as folder:
        target = Path(folder, "target").resolve()
        compiled = {
            report.details[uid]["file"]: row["compiled_code"].encode()
            for uid, row in report.rows.items()
            if row.get("compiled_code") and report.details[uid].get("file")
        }
        target.mkdir()
        for name, content in (compiled | _files(report)).items():
            if (file := (target / name).resolve()).is_relative_to(target):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
        place_manifest(operator.project_config, target / MANIFEST)
        for callback in given:
            function = pkgutil.resolve_name(callback) if isinstance(callback, str) else callback
            function(folder, **{"context": context, **operator.callback_args})


def _files(report: Report) -> dict[str, bytes]:
    return {name: msgspec.json.encode(file) for name, file in task_artifacts(report).items() if file["results"]}


def _show_sql(operator: OperatorArguments, sql: str) -> None:
    if sql:
        operator.compiled_sql, operator.overwrite_rtif_after_execution = sql, True
        if len(sql) > conf.getint("core", "max_templated_field_length"):  # Airflow cuts the field short
            for line in ("::group::Compiled SQL", sql, "::endgroup::"):
                operator.log.info("%s", line)
