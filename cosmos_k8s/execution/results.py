"""What one job reported: its journal, read into values."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from cosmos_k8s.protocol import records
from cosmos_k8s.protocol.requests import VERSION


class NodeResult(msgspec.Struct, frozen=True, kw_only=True):
    """One node's result, small enough for XCom. Times are ISO text in UTC."""

    unique_id: str
    status: str
    name: str | None = None
    message: str | None = None
    execution_time: float = 0.0
    rows_affected: int | None = None
    failures: int | None = None
    started_at: str | None = None
    completed_at: str | None = None
    adapter_response: dict[str, Any] = {}
    failed_batches: int = 0
    database: str | None = None
    schema: str | None = None
    alias: str | None = None
    max_loaded_at: str | None = None
    age_seconds: float | None = None
    criteria: dict[str, Any] | None = None

    @property
    def good(self) -> bool:
        return self.status in records.GOOD_STATUSES and not self.failed_batches

    @property
    def kind(self) -> str:
        """dbt's resource type. A project hook is an `operation`."""
        return self.unique_id.partition(".")[0]


@dataclass
class Report:
    started: bool = False
    parsed: records.Parsed | None = None
    modes: list[str] = field(default_factory=list)  # as in Parsed, and known to a retry that has no job
    selected: set[str] = field(default_factory=set)
    excluded: set[str] = field(default_factory=set)  # by the task's own resource types
    results: dict[str, NodeResult] = field(default_factory=dict)
    rows: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)  # as in dbt's artifacts
    details: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)  # its table, inputs and file
    contexts: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)  # for other tasks' macros
    run_context: records.RunContext = field(default_factory=records.RunContext, repr=False)
    exported: dict[str, str] = field(default_factory=dict)  # paths in the pod, by name
    writing: set[str] = field(default_factory=set)  # appending models that may have committed
    windows: dict[str, str] = field(default_factory=dict)
    resolved: records.Resolved | None = field(default=None, repr=False)
    end: records.End | None = None  # None if the runner was killed

    @property
    def undisturbed(self) -> bool:
        """Whether the runner reached its end without being told to stop."""
        return self.end is not None and not self.end.stopped

    @property
    def target(self) -> dict[str, Any]:
        """The adapter's type and the warehouse's address."""
        return self.parsed.target if self.parsed else {}


def read_report(journal: bytes) -> Report:
    """Raise ValueError for a journal that the runner cannot have written."""
    report = Report()
    # What follows the last newline is a record that a kill cut short.
    for line in journal.split(b"\n")[:-1]:
        try:
            fields = msgspec.json.decode(line)
            _take(report, msgspec.convert(fields, records.KINDS[fields["is"]]))
        except (msgspec.DecodeError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"a record is malformed ({error!r})") from None
    return report


def _take(report: Report, record: records.Record) -> None:
    match record:
        case records.Started(version) if version > VERSION:
            raise ValueError("they were written by a later release of cosmos-k8s; upgrade it on every worker")
        case records.Started():
            report.started = True
        case records.Parsed():
            report.parsed = report.parsed or record  # only the first tells whether prepare's cache was of use
            report.modes = record.modes
        case records.Resolved():
            report.resolved = record
        case records.RunContext():
            report.run_context = record
        case records.Selected(nodes):
            report.selected.update(nodes)
        case records.Excluded(nodes):
            report.excluded.update(nodes)
        case records.Writing(node):
            report.writing.add(node)
        case records.NotWritten(nodes):
            report.writing.difference_update(nodes)
        case records.Window(node, start):
            report.windows[node] = start
        case records.Result(row=row):
            uid = row["unique_id"]
            report.rows[uid], report.details[uid], report.results[uid] = row, record.details, _node_result(record)
            report.contexts[uid] = record.context
        case records.Exported(paths):
            report.exported = paths
        case records.End():
            report.end = record
        case records.Unreadable(reason):
            raise ValueError(reason)


def _node_result(record: records.Result) -> NodeResult:
    row = record.row
    timing = row.get("timing") or [{}]
    response = row.get("adapter_response") or {}
    rows = response.get("rows_affected")
    return NodeResult(
        unique_id=row["unique_id"],
        status=row["status"],
        message=row.get("message") or row.get("error"),
        execution_time=round(row.get("execution_time") or 0.0, 3),
        rows_affected=rows if isinstance(rows, int) and rows >= 0 else None,  # a view's count is -1
        failures=row.get("failures"),
        started_at=_utc(timing[0].get("started_at")),
        completed_at=_utc(timing[-1].get("completed_at")),
        adapter_response=response,
        failed_batches=len((row.get("batch_results") or {}).get("failed", ())),
        max_loaded_at=_utc(row.get("max_loaded_at")),
        age_seconds=row.get("max_loaded_at_time_ago_in_s"),
        criteria=row.get("criteria"),
        name=record.name,
        database=record.database,
        schema=record.schema,
        alias=record.alias,
    )


def _utc(text: str | None) -> str | None:
    if text is None:
        return None
    moment = datetime.fromisoformat(text)
    # dbt dates an empty source to the year 1, which has no room for a shift.
    return (moment.astimezone(UTC) if moment.utcoffset() else moment.replace(tzinfo=UTC)).isoformat()
