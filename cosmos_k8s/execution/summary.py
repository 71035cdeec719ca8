"""Results in brief: for XCom, for the state that a retry reads, and for the task's log."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import msgspec

from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.execution.results import NodeResult, Report

# XCom lives in Airflow's database. The log has every message in full.
_MESSAGE_LIMIT = 1000
_LONG_MESSAGES = 20
_SHORT_MESSAGE_LIMIT = 80
_FAILURE_LIMIT = 8000
_ALWAYS = ("unique_id", "status", "message", "execution_time", "rows_affected", "failures")


def compact(results: Iterable[NodeResult]) -> list[dict[str, Any]]:
    rows, long_left = [], _LONG_MESSAGES
    for result in results:
        row = {key: value for key, value in msgspec.structs.asdict(result).items() if key in _ALWAYS or value}
        if result.message and len(result.message) > _SHORT_MESSAGE_LIMIT:
            row["message"] = result.message[: _MESSAGE_LIMIT if long_left > 0 else _SHORT_MESSAGE_LIMIT]
            long_left -= 1
        rows.append(row)
    return rows


def summarize(report: Report, failure: Failure | None, resources: dict[str, Any], *, shared: bool) -> dict[str, Any]:
    """Return the value of the `dbt_results` XCom. `resources` are the pod's, which if `shared` is a warm one."""
    pod = {"requests": resources.get("requests", {}), "limits": resources.get("limits", {}), "shared": shared}
    return {
        "results": compact(report.results.values()),
        "parse": report.parsed and report.parsed.parse,
        "usage": (report.end.usage if report.end else {}) | pod,
        "failure": failure and {"kind": failure.kind.value, "message": failure.message[:_FAILURE_LIMIT]},
    }


def describe_usage(usage: dict[str, Any]) -> str:
    requests = usage["requests"]
    return (
        f"dbt used {usage['peak_memory_bytes'] / 2**20:.0f}Mi of memory at its peak "
        f"(requested: {requests.get('memory', 'none')}) and {usage['cpu_seconds']} s of CPU time "
        f"(requested cpu: {requests.get('cpu', 'none')})"
    )


def describe_freshness(result: NodeResult) -> str:
    if result.age_seconds is None:
        return f"{result.unique_id}: {result.status}"
    age = timedelta(seconds=round(result.age_seconds))
    loaded = f"last loaded {result.max_loaded_at}, {age} ago"
    return f"{result.unique_id}: {result.status}, {loaded} ({describe_limits(result)})"


def describe_limits(result: NodeResult) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} {limit['count']} {limit['period']}s"
        for name in ("warn_after", "error_after")
        if (limit := (result.criteria or {}).get(name)) and limit.get("count") is not None
    )
