"""Decides from results alone how each node ended, and from that whether a task is green.

Exit codes, pod phases and log text play no part.
"""

from collections.abc import Collection
from enum import StrEnum

from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.results import NodeResult, Report
from cosmos_k8s.execution.summary import describe_freshness
from cosmos_k8s.protocol.records import End
from cosmos_k8s.protocol.requests import BuildNodes, Prepare, Request, RunCommand
from cosmos_k8s.protocol.warehouse_errors import may_pass

_DETAIL_LIMIT = 20


class Verdict(StrEnum):
    GOOD = "good"
    FAILED = "failed"
    BLOCKED = "blocked"  # by another node's failure
    NOT_RUN = "not_run"
    IN_DOUBT = "in_doubt"  # it may have committed, and must not run twice


def verdicts(request: Request, report: Report, in_doubt: Collection[str] = ()) -> dict[str, Verdict]:
    """Return one for each node that was asked for or has a result."""
    asked = request.nodes if isinstance(request, BuildNodes) else sorted(report.selected)
    found = {uid: Verdict.NOT_RUN for uid in asked if uid not in report.excluded}
    for uid, result in report.results.items():
        found[uid] = Verdict.GOOD if result.good else Verdict.BLOCKED if result.status == "skipped" else Verdict.FAILED
    return found | dict.fromkeys(in_doubt, Verdict.IN_DOUBT)


def judge(request: Request, report: Report) -> Failure | None:
    """Judge a runner that reached its end. The report holds its own results, and the good ones of earlier tries."""
    end, nodes = report.end or End(exit_code=2), verdicts(request, report)
    if end.error:
        return _from_error(end.error.kind, end.error.message)
    if failures := [_from_result(report.results[uid]) for uid, verdict in nodes.items() if verdict is Verdict.FAILED]:
        # One failure that no retry can cure makes every retry pointless. A stale source may be waved through.
        failures.sort(key=lambda failure: (failure.kind is Kind.STALE_SOURCE, failure.retry))
        lines = [failure.message for failure in failures[:_DETAIL_LIMIT]]
        if len(failures) > _DETAIL_LIMIT:
            lines.append(f"{len(failures) - _DETAIL_LIMIT} more failed; see the log.")
        return Failure(failures[0].kind, "\n".join(lines), retry=failures[0].retry)
    if missing := sorted(uid for uid, verdict in nodes.items() if verdict is not Verdict.GOOD):
        problem = f"dbt gave no result for {', '.join(missing[:5])}; check the task's dbt flags and environment."
        return Failure(Kind.MISMATCH, problem, retry=False)
    if isinstance(request, RunCommand) and all(uid.startswith("operation.") for uid in nodes):
        return Failure(Kind.MISMATCH, "dbt selected no node; check select, exclude and selector.", retry=False)
    if isinstance(request, Prepare) and not report.resolved:
        return Failure(Kind.MISMATCH, "dbt did not check the project; check the task's dbt flags.", retry=False)
    if end.exit_code:
        return Failure(Kind.PROJECT, "dbt reported a failure that no result explains; see the log.", retry=False)
    return None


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
        return Failure(Kind.SQL_ERROR, _explain(problem, "The next try covers the same time window."), retry=True)
    if may_pass(message) and not message.startswith("Compilation Error"):
        return Failure(Kind.WAREHOUSE, _explain(f"{uid}: {message}", "Check the warehouse."), retry=True)
    return Failure(Kind.SQL_ERROR, _explain(f"{uid}: {message}", "Fix it, then clear the task."), retry=False)


def _explain(error: str, fix: str) -> str:
    """dbt's first line is only a heading, so the cause is brought up beside it."""
    lines = [line for line in error.splitlines() if line.strip()]
    head = 3 if len(lines) > 1 and lines[1].strip().endswith("Error") else 2
    cause = ": ".join(line.strip().rstrip(":") for line in lines[:head])
    return "\n".join([f"{cause[:1000].rstrip('.')}. {fix}", *(line[:1000] for line in lines[head:40])])
