"""Each failure gets its kind, a first line with cause and fix, and a retry only if that could cure it."""

import pytest

from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.results import NodeResult, Report
from cosmos_k8s.execution.verdict import guard_retry, judge
from cosmos_k8s.protocol.requests import Job

MODEL, TEST, SOURCE = "model.p.orders", "test.p.unique_orders", "source.p.raw.orders"


def database_error(text, model="orders"):
    return f"Database Error in model {model} (models/{model}.sql)\n  {text}\n  compiled code at target/{model}.sql"


def verdict(*results, owed=(), exit_code=0):
    found = {result.unique_id: result for result in results}
    report = Report(results=found, end={"error": None, "stopped": False, "exit_code": exit_code})
    return judge(Job("nodes", nodes=[*found, *owed]), report, found)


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
    assert TEST in verdict(built, owed=[TEST]).message
    assert TEST in verdict(built, NodeResult(unique_id=TEST, status="skipped")).message
    assert verdict(NodeResult(unique_id=MODEL, status="success", failed_batches=1)).retry
    assert verdict(built, exit_code=1).kind is Kind.PROJECT


def test_one_failure_that_no_retry_cures_decides():
    cut = NodeResult(unique_id="test.p.other", status="error", message="connection reset")
    assert not verdict(cut, NodeResult(unique_id=TEST, status="fail")).retry


def test_a_model_that_may_have_appended_is_not_retried():
    evicted = Failure(Kind.EVICTED, "Evicted; a retry can cure it.\ndetail", retry=True)
    assert guard_retry(evicted, []) is evicted
    guarded = guard_retry(evicted, [MODEL])
    assert (guarded.kind, guarded.retry) == (Kind.EVICTED, False)
    assert guarded.message.startswith(f"Evicted. {MODEL} may already have written rows")
