"""What one pod reported: its journal (runtime/journal.py), read into values."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from cosmos_k8s.runtime.journal import GOOD_STATUSES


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
        return self.status in GOOD_STATUSES and not self.failed_batches

    @property
    def kind(self) -> str:
        """dbt's resource type. A project hook is an `operation`."""
        return self.unique_id.partition(".")[0]


@dataclass
class Report:
    started: bool = False
    parsed: dict[str, Any] = field(default_factory=dict)
    selected: set[str] = field(default_factory=set)
    results: dict[str, NodeResult] = field(default_factory=dict)
    rows: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)  # as in dbt's artifacts
    details: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)  # its table, inputs and file
    exported: dict[str, str] = field(default_factory=dict)  # paths in the pod, by name
    writing: set[str] = field(default_factory=set)  # appending models that may have committed
    windows: dict[str, str] = field(default_factory=dict)
    survey: dict[str, Any] = field(default_factory=dict, repr=False)
    end: dict[str, Any] = field(default_factory=dict)  # empty if the runner was killed

    @property
    def undisturbed(self) -> bool:
        """Whether the runner reached its end without being told to stop."""
        return bool(self.end) and not self.end["stopped"]

    @property
    def target(self) -> dict[str, Any]:
        """The adapter's type and the warehouse's address."""
        return dict(self.parsed.get("target", {}))


def read_report(journal: bytes) -> Report:
    """Raise ValueError for a journal that the runner cannot have written."""
    report = Report()
    # What follows the last newline is a record that a kill cut short.
    for line in journal.split(b"\n")[:-1]:
        try:
            _take(report, msgspec.json.decode(line))
        except (msgspec.DecodeError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"a record is malformed ({error!r})") from None
    return report


def _take(report: Report, record: dict[str, Any]) -> None:
    match record.pop("is"):
        case "started":
            report.started = True
        case "parsed":
            # Only the first parse tells whether prepare's cache was of use.
            report.parsed = report.parsed or record
        case "selected":
            report.selected.update(record["nodes"])
        case "writing":
            report.writing.add(record["node"])
        case "idle":
            report.writing.difference_update(record["nodes"])
        case "window":
            report.windows[record["node"]] = record["start"]
        case "result":
            row = record.pop("row")
            report.rows[row["unique_id"]] = row
            report.details[row["unique_id"]] = record.pop("details", {"reads": {}})
            report.results[row["unique_id"]] = _node_result(row, record)
        case "survey":
            report.survey = record
        case "exported":
            report.exported = record["paths"]
        case "end":
            report.end = record
        case other:
            raise ValueError(record.get("reason", f"a record is of the unknown kind {other!r}"))


def _node_result(row: dict[str, Any], place: dict[str, Any]) -> NodeResult:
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
        **place,
    )


def _utc(text: str | None) -> str | None:
    if text is None:
        return None
    moment = datetime.fromisoformat(text)
    # dbt dates an empty source to the year 1, which has no room for a shift.
    return (moment.astimezone(UTC) if moment.utcoffset() else moment.replace(tzinfo=UTC)).isoformat()
