"""Results in the form of dbt's own files, run_results.json and sources.json."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from cosmos_k8s.execution.results import NodeResult, Report

RUN_RESULTS, SOURCES, MANIFEST = "run_results.json", "sources.json", "manifest.json"
Row = dict[str, Any]


def artifacts(rows: Iterable[Row], dbt_version: str, invocation_id: str | None) -> dict[str, dict[str, Any]]:
    """Return both files by name. Unlike dbt's own, sources.json also lists the sources whose query failed."""
    files = {}
    rows = list(rows)
    for name, schema in ((RUN_RESULTS, "run-results/v6"), (SOURCES, "sources/v3")):
        own = [row for row in rows if row["unique_id"].startswith("source.") == (name == SOURCES)]
        metadata: dict[str, Any] = {
            "dbt_schema_version": f"https://schemas.getdbt.com/dbt/{schema}.json",
            "dbt_version": dbt_version,
            "generated_at": datetime.now(UTC).isoformat().replace("+00:00", "Z"),
            "invocation_id": invocation_id,
            "env": {},
        }
        elapsed = sum(row.get("execution_time", 0) for row in own)
        files[name] = {"metadata": metadata, "results": own, "elapsed_time": elapsed}
    files[RUN_RESULTS]["args"] = {}
    return files


def task_artifacts(report: Report) -> dict[str, dict[str, Any]]:
    rows = (report.rows.get(uid) or as_row(result) for uid, result in report.results.items())
    parsed = report.parsed
    return artifacts(rows, parsed.dbt_version if parsed else "", parsed.invocation_id if parsed else None)


def as_row(result: NodeResult) -> Row:
    """For a result of which only the summary is at hand. It lacks the compiled SQL."""
    times = {"started_at": result.started_at, "completed_at": result.completed_at}
    shared = {
        "unique_id": result.unique_id,
        "status": result.status,
        "timing": [{"name": "execute", **times}] if result.started_at else [],
        "thread_id": "pod",
        "execution_time": result.execution_time,
        "adapter_response": result.adapter_response,
    }
    if result.kind != "source":
        unknown = dict.fromkeys(("compiled", "compiled_code", "relation_name"))
        return shared | unknown | {"message": result.message, "failures": result.failures}
    if result.max_loaded_at is None:
        return {"unique_id": result.unique_id, "status": "runtime error", "error": result.message}
    return shared | {
        "max_loaded_at": result.max_loaded_at,
        "snapshotted_at": result.completed_at or result.max_loaded_at,
        "max_loaded_at_time_ago_in_s": result.age_seconds or 0.0,
        "criteria": result.criteria or {},
    }


def compiled_sql(report: Report) -> str:
    """Every node's, those that failed first."""
    rows = sorted(report.rows.values(), key=lambda row: report.results[row["unique_id"]].good)
    return "\n\n".join(f"-- {row['unique_id']}\n{sql.strip()}" for row in rows if (sql := row.get("compiled_code")))
