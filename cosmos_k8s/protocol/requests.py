"""What an operator asks of a pod. Both ends come from one release, so the format has no version."""

import base64
import json
import zlib
from dataclasses import dataclass, field
from typing import Any, Literal

# `dbt build` gives these a result, and runs nothing for them.
NO_OP_NODES = ("exposure.", "saved_query.")


@dataclass(frozen=True)
class Survey:
    """What prepare holds the image to, and the run's selection for it to resolve."""

    parents: dict[str, list[str]]
    listed: list[str]  # what the DAG's selection gave on the manifest
    tests_matter: bool
    select: list[str]
    exclude: list[str]
    selection: list[str] = field(default_factory=list)  # the DAG's own, as flags
    state_select: list[str] = field(default_factory=list)
    forced: bool = False  # the run builds what it asks for, up to date or not
    # With the relation that each was built as, and the warehouse. None is not compared.
    up_to_date: dict[str, str | None] = field(default_factory=dict)
    address: dict[str, Any] | None = None

    @property
    def reads_freshness(self) -> bool:
        return any("source_status:" in selector for selector in self.state_select)


@dataclass(frozen=True)
class Job:
    """`nodes` runs exactly those nodes. `command` runs a dbt command with its own selection, and `files` one
    that is run only for its exports."""

    role: Literal["nodes", "command", "prepare", "finish", "files"]
    command: list[str] = field(default_factory=lambda: ["build"])
    nodes: list[str] = field(default_factory=list)
    done: list[str] = field(default_factory=list)  # built by an earlier try
    hooks: bool = False

    global_flags: list[str] = field(default_factory=list)
    project_flags: list[str] = field(default_factory=list)  # target, profile and vars: every dbt command takes them
    command_flags: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    project_dir: str | None = None
    dbt_executable: str | None = None  # None calls dbt as a library
    install_deps: bool = False
    trace: dict[str, str] = field(default_factory=dict)

    invocation_id: str | None = None  # of the whole run; with it, `now` is also run_started_at
    now: str | None = None  # what microbatch models take for the present
    windows: dict[str, str] = field(default_factory=dict)  # where a failed try's batches began

    fingerprint: str | None = None  # of the project that prepare saw
    relations: dict[str, str] = field(default_factory=dict)  # as prepare resolved them
    share_cache: bool = False
    survey: Survey | None = None
    dry: bool = False  # logs in, in place of creating the schemas
    state: dict[str, str] = field(default_factory=dict, repr=False)  # the files of dbt's --state
    exports: list[str] = field(default_factory=list)  # the files of dbt's target folder that the task will read
    results: list[dict[str, Any]] = field(default_factory=list)  # the whole run's, for on-run-end

    def encode(self) -> bytes:
        """In base64, which an annotation can hold."""
        return base64.b64encode(zlib.compress(json.dumps(self, default=vars).encode()))

    @classmethod
    def decode(cls, blob: bytes) -> "Job":
        fields = json.loads(zlib.decompress(base64.b64decode(blob)))
        return cls(**fields | {"survey": fields["survey"] and Survey(**fields["survey"])})
