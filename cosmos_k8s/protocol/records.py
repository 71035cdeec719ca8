"""What the runner tells its task: the records of a journal, each one line of JSON.

A retry may adopt a pod of an earlier release, so a record keeps its tag and its fields, and a new field has a default.
"""

import json
from dataclasses import dataclass, field
from typing import Any

GOOD_STATUSES = frozenset({"success", "pass", "warn", "no-op", "reused"})


@dataclass(frozen=True)
class Started:
    version: int = 1


@dataclass(frozen=True, kw_only=True)
class Parsed:
    target: dict[str, Any]  # the adapter's type and the warehouse's address
    fingerprint: str
    dbt_version: str
    invocation_id: str
    started_at: str | None
    parse: str | None = None  # full or partial
    modes: list[str] = field(default_factory=list)  # those of dbt's "empty", "sample" and "defer" that are on


@dataclass(frozen=True, kw_only=True)
class Resolved:
    """What the real project and target make of a Prepare or a ListRelations."""

    relations: dict[str, str]  # database.schema.name, of each node that has a table
    selected: list[str] | None = None  # None where it would be every node
    stale: list[str] | None = None  # likewise
    state_id: str | None = None  # of the state by which they are stale
    builds: bool = True
    has_end_hooks: bool = False
    unsafe: list[str] | None = None  # models that must not run twice
    windows: dict[str, str] = field(default_factory=dict)  # where each microbatch model's batches would begin


@dataclass(frozen=True)
class RunContext:
    """What prepare leaves for the macros of every other task, and who wants each node's `Result.context`."""

    packed: str = ""  # only a runner reads it
    read_by_children: bool = False
    read_by_finish: bool = False


@dataclass(frozen=True)
class Selected:
    nodes: list[str]


@dataclass(frozen=True)
class Excluded:
    """The task's own flags or environment leave out these nodes' resource types."""

    nodes: list[str]


@dataclass(frozen=True)
class Writing:
    """From now on this model, which must not run twice, may have committed."""

    node: str


@dataclass(frozen=True)
class NotWritten:
    """Takes `Writing` back."""

    nodes: list[str]


@dataclass(frozen=True)
class Window:
    """Where a microbatch model's batches begin."""

    node: str
    start: str


@dataclass(frozen=True, kw_only=True)
class Result:
    row: dict[str, Any]  # as in dbt's artifacts
    details: dict[str, Any] = field(default_factory=lambda: {"reads": {}})  # its table, inputs and file
    context: dict[str, str] = field(default_factory=dict)  # `graph` and `result`, which only a runner reads
    name: str | None = None
    database: str | None = None
    schema: str | None = None
    alias: str | None = None


@dataclass(frozen=True)
class Exported:
    paths: dict[str, str]  # in the container, by name


@dataclass(frozen=True)
class Error:
    kind: str  # "dbt", "late", or a kind of failure
    message: str


@dataclass(frozen=True, kw_only=True)
class End:
    exit_code: int
    error: Error | None = None
    stopped: bool = False
    queries_ended: bool = True  # False if it was stopped and could not cancel them
    usage: dict[str, int | float] = field(default_factory=dict)


@dataclass(frozen=True)
class Unreadable:
    """Sent in place of a journal that cannot be."""

    reason: str


Record = (
    Started
    | Parsed
    | Resolved
    | RunContext
    | Selected
    | Excluded
    | Writing
    | NotWritten
    | Window
    | Result
    | Exported
    | End
    | Unreadable
)
KINDS: dict[str, type[Record]] = {
    "started": Started,
    "parsed": Parsed,
    "survey": Resolved,
    "run_context": RunContext,
    "selected": Selected,
    "excluded": Excluded,
    "writing": Writing,
    "idle": NotWritten,
    "window": Window,
    "result": Result,
    "exported": Exported,
    "end": End,
    "unreadable": Unreadable,
}
_TAGS = {kind: tag for tag, kind in KINDS.items()}


def encode(record: Record) -> bytes:
    fields = {"is": _TAGS[type(record)], **vars(record)}
    return (
        json.dumps(fields, default=lambda value: vars(value) if isinstance(value, Error) else str(value)).encode()
        + b"\n"
    )
