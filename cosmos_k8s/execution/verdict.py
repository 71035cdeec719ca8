"""Decides from results alone whether a task is green. Exit codes, pod phases and log text play no part."""

import re
from collections.abc import Collection, Mapping

from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.results import NodeResult, Report
from cosmos_k8s.execution.summary import describe_freshness
from cosmos_k8s.protocol.requests import Job
from cosmos_k8s.protocol.warehouse_errors import may_pass

_DETAIL_LIMIT = 20


def judge(job: Job, report: Report, results: Mapping[str, NodeResult]) -> Failure | None:
    """Judge a runner that reached its end. `results` holds its own, and the good ones of earlier tries."""
    if error := report.end["error"]:
        return _from_error(error["kind"], error["message"])

    failures = [_from_result(result) for result in results.values() if not result.good and result.status != "skipped"]
    if failures:
        # One failure that no retry can cure makes every retry pointless. A stale source may be waved through.
        failures.sort(key=lambda failure: (failure.kind is Kind.STALE_SOURCE, failure.retry))
        lines = [failure.message for failure in failures[:_DETAIL_LIMIT]]
        if len(failures) > _DETAIL_LIMIT:
            lines.append(f"{len(failures) - _DETAIL_LIMIT} more failed; see the log.")
        return Failure(failures[0].kind, "\n".join(lines), retry=failures[0].retry)

    owed = {"nodes": set(job.nodes), "command": report.selected}.get(job.role, set())
    if missing := sorted(uid for uid in owed if uid not in results or not results[uid].good):
        problem = f"dbt gave no result for {', '.join(missing[:5])}; check the task's dbt flags and environment."
        return Failure(Kind.MISMATCH, problem, retry=False)
    if job.role == "command" and all(result.kind == "operation" for result in results.values()):
        return Failure(Kind.MISMATCH, "dbt selected no node; check select, exclude and selector.", retry=False)
    if job.role == "prepare" and not report.survey:
        return Failure(Kind.MISMATCH, "dbt did not check the project; check the task's dbt flags.", retry=False)
    if report.end["exit_code"]:
        return Failure(Kind.PROJECT, "dbt reported a failure that no result explains; see the log.", retry=False)
    return None


def guard_retry(failure: Failure, doubtful: Collection[str]) -> Failure:
    """Forbid a retry that could write rows twice or leave a gap. `doubtful` models may have committed, unreported."""
    if not (doubtful and failure.retry):
        return failure
    first, _, detail = failure.message.partition("\n")
    first = re.sub(r"[;.] [Aa] retry [^.]*", "", first)  # what it promised no longer holds
    warning = (
        f"{', '.join(sorted(doubtful)[:5])} may already have written rows, and a second run could leave them wrong, "
        "so the task is not retried: check the table, then clear the task."
    )
    return Failure(failure.kind, f"{first} {warning}\n{detail}".strip(), retry=False)


def _from_error(kind: str, message: str) -> Failure:
    if kind == "late":
        return Failure(Kind.STOPPED, message, retry=True)
    if kind != "dbt":
        return Failure(Kind(kind), message, retry=False)
    if may_pass(message) and not message.startswith(("Compilation Error", "Parsing Error")):
        return Failure(Kind.WAREHOUSE, _explain(message, "Check the connection and the warehouse."), retry=True)
    return Failure(Kind.PROJECT, _explain(message, "Fix the project or the profile."), retry=False)


def _from_result(result: NodeResult) -> Failure:
    uid, message = result.unique_id, result.message or f"dbt reports {result.status}"
    if result.kind == "source" and result.status == "error":
        return Failure(Kind.STALE_SOURCE, f"{describe_freshness(result)}. Check what loads it.", retry=True)
    if result.status == "fail":
        return Failure(Kind.FAILED_TEST, _explain(f"{uid} failed: {message}", "Fix the data or the test."), retry=False)
    if result.failed_batches:
        problem = f"{result.failed_batches} batches of {uid} failed: {message}"
        return Failure(Kind.SQL_ERROR, _explain(problem, "A retry covers the same time window."), retry=True)
    if may_pass(message) and not message.startswith("Compilation Error"):
        return Failure(Kind.WAREHOUSE, _explain(f"{uid}: {message}", "Check the warehouse."), retry=True)
    return Failure(Kind.SQL_ERROR, _explain(f"{uid}: {message}", "Fix it, then clear the task."), retry=False)


def _explain(error: str, fix: str) -> str:
    """dbt's first line is only a heading, so the cause is brought up beside it."""
    lines = [line for line in error.splitlines() if line.strip()]
    head = 3 if len(lines) > 1 and lines[1].strip().endswith("Error") else 2
    cause = ": ".join(line.strip().rstrip(":") for line in lines[:head])
    return "\n".join([f"{cause[:1000].rstrip('.')}. {fix}", *(line[:1000] for line in lines[head:40])])
