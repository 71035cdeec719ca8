"""Ends a task's queries: this job's when it is stopped, and those that an earlier job left running, before this starts.

dbt cancels only nodes' queries, and several adapters only close the socket. So where a warehouse lists its queries,
each carries a comment that stands for the task instance, and is found and cancelled by that. A process serves one job,
whose state is kept here for the signal handler. dbt is imported late, since as a subprocess it may not be importable.
"""

import hashlib
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any

from cosmos_k8s.protocol.requests import Invocation
from cosmos_k8s.protocol.reruns import RerunRule
from cosmos_k8s.protocol.warehouse_errors import may_pass
from cosmos_k8s.runtime.dbt.checks import MismatchError

_CONNECTION = "cosmos_k8s_cancel"
_LEFTOVER_SECONDS = 120  # a cancelled write may first have to roll back
_STOP_SECONDS = 10  # twice over, it fits Kubernetes's default grace period
_CLOCK_SKEW = timedelta(minutes=10)


@dataclass
class _Job:
    invocation: Invocation = field(default_factory=Invocation)
    since: datetime = datetime.min
    leftovers: bool = False  # queries that nothing waits for may be running
    rule: RerunRule | None = None  # None until dbt can have sent a query
    adapter: Any = None
    second_adapter: Any = None  # ours: dbt's can hold its lock while it waits for the very query to be cancelled
    comment: str = ""  # empty where queries cannot be listed
    stopping: bool = False
    cancel_failed: bool = False
    ended: bool = False


_job = _Job()
_cancelling = threading.Lock()  # the adapter's cancel would take another thread's connection for one of dbt's


def begin(invocation: Invocation) -> None:
    since = invocation.unconfirmed_since
    _job.invocation, _job.leftovers = invocation, bool(since)
    _job.since = datetime.fromisoformat(since) if since else datetime.now(timezone.utc)


def end_leftovers(adapter_type: str, adapter: Any = None) -> None:
    """Call before each dbt command's first query. There is no `adapter` when dbt is a subprocess."""
    if _job.stopping:  # dbt took the stop for a lost connection
        raise KeyboardInterrupt
    _job.adapter, _job.rule = adapter, RerunRule(**_job.invocation.rerun_rules.get(adapter_type, {}))
    if adapter and not _job.comment and (_job.rule.list_queries or adapter_type == "bigquery"):
        from dbt.mp_context import get_mp_context

        _job.second_adapter = type(adapter)(adapter.config, get_mp_context())
        _mark_queries(adapter, last=_job.rule.drops_leading_comments)
    if _job.leftovers and _job.comment:
        try:
            _cancel_and_wait(_LEFTOVER_SECONDS)
        except Exception as error:
            raise RuntimeError(f"An earlier try may have left a query running, which was not ended: {error}") from None
    elif _job.leftovers and not _rolls_back():
        raise MismatchError(
            f"An earlier try may have left a query running on {adapter_type}, where it cannot be looked for"
            f"{'' if adapter else ' with dbt as a subprocess'}, so nothing was built. Cancel any query of this task "
            f"since {_job.since:%Y-%m-%d %H:%M:%S %Z} or let it end, then clear the task."
        )
    _job.leftovers = False


def connection_lost() -> None:
    """Have the next dbt command of this job wait for the queries of the last."""
    _job.leftovers |= bool(_job.comment) and not _rolls_back()


def before_interrupt() -> None:
    """Cancel a hook's or a macro's query. On KeyboardInterrupt dbt would close its connection and leave it running."""
    _job.stopping = True
    connection = _job.adapter and _job.adapter.connections.get_if_exists()
    if connection and connection.state == "open":
        _cancel_open()


def cancel_queries() -> None:
    """Call from another thread, again and again, while a stopped job has not ended."""
    if _job.adapter and not _job.ended:
        _in_thread(_cancel_listed)
        _cancel_open()


def queries_ended(*, failed: bool) -> bool:
    """Call last. Return whether no query of this task instance can still write, having cancelled those that could."""
    _job.ended = True
    if _job.rule and _job.comment and (_job.stopping or (failed and not (_job.leftovers or _rolls_back()))):
        # A client that timed out leaves its query running too.
        error = _in_thread(partial(_cancel_and_wait, _STOP_SECONDS))
        # A login that may not list queries would otherwise lose every retry.
        return error is None or not (_job.stopping or may_pass(str(error)))
    if _job.rule and _job.stopping and not _rolls_back():
        return bool(_job.adapter) and _job.rule.adapter_cancels and not (_job.cancel_failed or _job.leftovers)
    return not _job.leftovers


def _rolls_back() -> bool:
    autocommit = _job.adapter and getattr(_job.adapter.config.credentials, "autocommit", False)
    return bool(_job.rule and _job.rule.rolls_back and not autocommit)


def _mark_queries(adapter: Any, *, last: bool) -> None:
    """The project's query comment will not do: it can be anything, and on Redshift only a first statement has it."""
    from dbt.adapters.sql import SQLConnectionManager

    target = adapter.config.credentials  # two Airflows can have the same DAG and run ids
    owner = sorted(_job.invocation.trace.items()), target.database, target.schema
    digest = hashlib.sha256(repr(owner).encode()).hexdigest()
    comment = _job.comment = f"/* cosmos_k8s {digest[:24]} */"

    def mark(connections: Any, sql: str) -> str:
        if getattr(connections.get_if_exists(), "name", None) == _CONNECTION:
            return sql
        if _job.ended:
            raise RuntimeError("The job has ended.")
        if not sql.strip() or (sql.endswith(comment) if last else sql.startswith(comment)):
            return sql
        return f"{sql.rstrip().rstrip(';')}\n{comment}" if last else f"{comment} {sql}"

    # Adapters send every statement through one or both.
    manager, send = type(adapter.connections), SQLConnectionManager.add_query
    add_comment = manager._add_query_comment
    manager._add_query_comment = lambda self, sql: mark(self, add_comment(self, sql))
    SQLConnectionManager.add_query = lambda self, sql, *args, **options: send(self, mark(self, sql), *args, **options)


def _cancel_open() -> None:
    def cancel() -> None:
        with _cancelling, _job.adapter.connection_named(_CONNECTION):
            _job.adapter.cancel_open_connections()

    if _in_thread(cancel):
        _job.cancel_failed = True


def _cancel_listed() -> int:
    """Ask the warehouse to cancel the task's queries, and return how many there were."""
    from jinja2 import Template

    adapter, rule = _job.second_adapter, _job.rule
    if not (rule and _job.comment):
        return 0
    with adapter.connection_named(_CONNECTION):
        if rule.list_queries:
            target = adapter.config.credentials
            rows = adapter.execute(Template(rule.list_queries).render(target=target), fetch=True)[1]
            ids = [row[0] for row in rows if _job.comment in str(row[1])]
            cancels = [partial(adapter.execute, Template(rule.cancel_query).render(target=target, id=i)) for i in ids]
        else:
            client = adapter.connections.get_thread_connection().handle
            listed = partial(client.list_jobs, min_creation_time=_job.since - _CLOCK_SKEW)
            jobs = (job for state in ("pending", "running") for job in listed(state_filter=state))
            # A listed job knows its location, without which dbt's own cancel finds none outside the US and the EU.
            cancels = [job.cancel for job in jobs if _job.comment in (getattr(job, "query", None) or "")]
        for cancel in cancels:
            with suppress(Exception):  # it may have just ended; if not, it is listed again
                cancel()
    return len(cancels)


def _cancel_and_wait(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while count := _cancel_listed():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{count} with the comment {_job.comment} still ran {seconds} s after being cancelled")
        time.sleep(0.5)


def _in_thread(work: Callable[[], object]) -> Exception | None:
    """Return what went wrong. dbt keeps one connection for each thread, and the main thread's may be in use."""
    from dbt_common.context import set_invocation_context

    outcome: list[Exception | None] = [TimeoutError()]

    def run() -> None:
        set_invocation_context(os.environ)
        try:
            work()
            outcome.append(None)
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(_STOP_SECONDS)
    return outcome[-1]
