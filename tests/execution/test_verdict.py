"""Each failure gets its kind, a first line with cause and fix, and a retry only if that could cure it."""

import pytest

from cosmos_k8s.execution.failure import Kind
from cosmos_k8s.execution.results import NodeResult, Report
from cosmos_k8s.execution.verdict import Verdict, judge, verdicts
from cosmos_k8s.protocol.records import End
from cosmos_k8s.protocol.requests import BuildNodes

MODEL, TEST, SOURCE = "model.p.orders", "test.p.unique_orders", "source.p.raw.orders"


def database_error(text, model="orders"):
    return f"Database Error in model {model} (models/{model}.sql)\n  {text}\n  compiled code at target/{model}.sql"


def verdict(*results, also=(), exit_code=0):
    found = {result.unique_id: result for result in results}
    report = Report(results=found, end=End(exit_code=exit_code))
    return judge(BuildNodes(nodes=[*found, *also]), report)


@pytest.mark.parametrize(
    ("unique_id", "status", "message", "kind", "retry"),
    [
        (MODEL, "error", database_error('column "x" does not exist'), Kind.SQL_ERROR, False),
        (MODEL, "error", database_error("division by zero", model="connection_timeouts"), Kind.SQL_ERROR, False),
        (MODEL, "error", database_error('column "cancelled_at" does not exist'), Kind.SQL_ERROR, False),
        (MODEL, "error", database_error("invalid identifier 'RETRY_COUNT'"), Kind.SQL_ERROR, False),
        (MODEL, "error", database_error("deadlock detected"), Kind.WAREHOUSE, True),
        (MODEL, "error", database_error("canceling statement due to statement timeout"), Kind.WAREHOUSE, True),
        (TEST, "error", database_error("server closed the connection unexpectedly"), Kind.WAREHOUSE, True),
        (TEST, "fail", "Got 2 results, configured to fail if != 0", Kind.FAILED_TEST, False),
        (SOURCE, "error", None, Kind.STALE_SOURCE, True),
        (SOURCE, "runtime error", database_error('relation "raw.orders" does not exist'), Kind.SQL_ERROR, False),
    ],
)
def test_a_bad_result_is_classed(unique_id, status, message, kind, retry):
    failure = verdict(NodeResult(unique_id=unique_id, status=status, message=message))
    assert (failure.kind, failure.retry) == (kind, retry)
    first = failure.message.splitlines()[0]
    assert unique_id in first
    assert message is None or message.splitlines()[:2][-1].strip() in first


def test_a_warning_is_green():
    assert verdict(NodeResult(unique_id=MODEL, status="success"), NodeResult(unique_id=TEST, status="warn")) is None


def test_a_node_without_a_good_result_is_never_green():
    built = NodeResult(unique_id=MODEL, status="success")
    assert TEST in verdict(built, also=[TEST]).message
    assert TEST in verdict(built, NodeResult(unique_id=TEST, status="skipped")).message
    assert verdict(NodeResult(unique_id=MODEL, status="success", failed_batches=1)).retry
    assert verdict(built, exit_code=1).kind is Kind.PROJECT


def test_one_failure_that_no_retry_cures_decides():
    cut = NodeResult(unique_id="test.p.other", status="error", message="connection reset")
    assert not verdict(cut, NodeResult(unique_id=TEST, status="fail")).retry


def test_each_node_of_a_task_has_a_verdict_of_its_own():
    statuses = {"good": "success", "failed": "error", "blocked": "skipped", "in_doubt": "error"}
    report = Report(results={uid: NodeResult(unique_id=uid, status=status) for uid, status in statuses.items()})
    found = verdicts(BuildNodes(nodes=[*statuses, "not_run"]), report, ["in_doubt"])
    assert found == {verdict.value: verdict for verdict in Verdict}
