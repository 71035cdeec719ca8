"""What a task asks of the runner. Each kind of request has only its own fields."""

import base64
import json
import zlib
from dataclasses import dataclass, field
from typing import Any, get_args

# Of requests and of journals. A warm pod, or a pod that a retry adopts, can be older than Airflow's side.
VERSION = 2

# `dbt build` gives these a result, and runs nothing for them.
NO_OP_NODES = ("exposure.", "saved_query.")


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """How dbt is called, whatever it is asked to do."""

    global_flags: list[str] = field(default_factory=list)
    project_flags: list[str] = field(default_factory=list)  # target, profile and vars: every dbt command takes them
    command_flags: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    state: dict[str, str] = field(default_factory=dict, repr=False)  # the files of dbt's --state
    project_dir: str | None = None
    dbt_executable: str | None = None  # None calls dbt as a library
    install_deps: bool = False
    trace: dict[str, str] = field(default_factory=dict)  # Airflow's ids, for the query comment

    invocation_id: str | None = None  # of the whole DAG run; with it, `now` is also run_started_at
    now: str | None = None  # what microbatch models take for the present
    no_window: str | None = None  # why this backfill run cannot build microbatch models
    fingerprint: str | None = None  # of the project that prepare saw
    run_context: str = field(default="", repr=False)  # from prepare's RunContext
    graph: list[str] = field(default_factory=list, repr=False)  # of earlier nodes' `Result.context`, parents first
    rerun_rules: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)  # by adapter
    # When a job of this task instance began that may have left queries running.
    unconfirmed_since: str | None = None


@dataclass(frozen=True, kw_only=True)
class _Request:
    invocation: Invocation = field(default_factory=Invocation)


@dataclass(frozen=True, kw_only=True)
class Resumable(_Request):
    """A request that a retry sends again, with what the earlier tries did."""

    done: list[str] = field(default_factory=list)
    windows: dict[str, str] = field(default_factory=dict)  # where each microbatch model's batches must begin


@dataclass(frozen=True, kw_only=True)
class BuildNodes(Resumable):
    """Check the freshness of the sources among `nodes`, and build exactly the others."""

    nodes: list[str]
    hooks: bool = False  # whether on-run-start runs first
    relations: dict[str, str] = field(default_factory=dict)  # that must be where prepare found them


@dataclass(frozen=True, kw_only=True)
class RunCommand(Resumable):
    """Run one dbt command, with its own selection and the project's hooks."""

    command: list[str]
    selection: list[str] = field(default_factory=list)  # those of its flags that `dbt ls` takes


@dataclass(frozen=True, kw_only=True)
class ListRelations(_Request):
    """Say what a command would write, and run nothing."""

    command: list[str]
    selection: list[str]


@dataclass(frozen=True, kw_only=True)
class StateComparison:
    """How prepare narrows a run to what has changed since the state in `Invocation.state`."""

    selectors: list[str]
    forced: bool = False  # the run builds what it asks for, up to date or not
    # With the relation that each was built as, and the warehouse. None is not compared.
    up_to_date: dict[str, str | None] = field(default_factory=dict)
    address: dict[str, Any] | None = None
    state_id: str | None = None  # comes back in Resolved

    @property
    def reads_freshness(self) -> bool:
        return any("source_status:" in selector for selector in self.selectors)


@dataclass(frozen=True, kw_only=True)
class Prepare(_Request):
    """Hold the image's project to the DAG's, resolve the run's selection, create schemas and run on-run-start."""

    nodes: list[str]  # those that have a task
    parents: dict[str, list[str]]  # of these, and of all their ancestors
    listed: list[str]  # what the DAG's selection gave on the manifest
    selection: list[str] = field(default_factory=list)  # the DAG's own, as flags
    tests_matter: bool = True
    select: list[str] = field(default_factory=list)  # the run's own
    exclude: list[str] = field(default_factory=list)
    comparison: StateComparison | None = None
    hooks: bool = True
    login_only: bool = False  # logs in, in place of creating the schemas
    share_cache: bool = False
    exports: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Finish(_Request):
    """Run on-run-end with the whole run's results."""

    results: list[dict[str, Any]]  # summaries, each with the `result` of its `Result.context` if it has one
    hooks: bool = False  # whether on-run-start runs first

    @property
    def nodes(self) -> list[str]:
        return [result["unique_id"] for result in self.results if not result["unique_id"].startswith(NO_OP_NODES)]


@dataclass(frozen=True, kw_only=True)
class ExportFiles(_Request):
    """Run a command only for these files of dbt's target folder."""

    command: list[str]
    exports: list[str]


Request = BuildNodes | RunCommand | ListRelations | Prepare | Finish | ExportFiles


def is_read_afterwards(request: Request) -> bool:
    """Whether the task reads files out of the job's container, which must then still be running."""
    return isinstance(request, ExportFiles) or (
        isinstance(request, Prepare) and (request.share_cache or bool(request.exports))
    )


def encode(request: Request) -> bytes:
    """As one line of base64."""
    message = {"version": VERSION, "is": type(request).__name__, "request": request}
    return base64.b64encode(zlib.compress(json.dumps(message, default=vars).encode()))


def decode(line: bytes) -> Request:
    message = json.loads(zlib.decompress(base64.b64decode(line)))
    if message.get("version") != VERSION:
        raise ValueError(f"This runner takes requests of version {VERSION}, not {message.get('version', 1)}.")
    fields = message["request"]
    fields["invocation"] = Invocation(**fields["invocation"])
    if fields.get("comparison"):
        fields["comparison"] = StateComparison(**fields["comparison"])
    request: Request = next(kind for kind in get_args(Request) if kind.__name__ == message["is"])(**fields)
    return request
