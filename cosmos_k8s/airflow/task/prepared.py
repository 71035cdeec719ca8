"""What prepare fixes for the rest of a DAG run, and the XComs by which a run's tasks tell each other."""

from typing import Any

import msgspec

from cosmos_k8s.protocol.records import RunContext

PREPARED = "dbt_run"
RESULTS = "dbt_results"
STORE_ERROR = "dbt_store_error"
# These are read only by the tasks that need them.
PLAN = "dbt_plan"
SELECTED = "dbt_selected"
ENDED = "dbt_ended"


class Start(msgspec.Struct, frozen=True):
    """How dbt is started in an image."""

    project_dir: str | None
    python: str
    entrypoint: tuple[str, ...]


class Prepared(msgspec.Struct, frozen=True, kw_only=True):
    """A run may be under way during an upgrade, so a new field has a default."""

    invocation_id: str
    now: str
    clear_number: int
    airflow_id: str = ""
    dbt_version: str = ""

    image: str  # as the DAG named it
    image_digest: str | None = msgspec.field(name="pinned_image")
    user: int | None
    start: Start | None = None
    own_images: dict[str, str | None] | None = None  # of the tasks with another; None if prepare cannot tell which
    fingerprint: str  # of the project
    plan: str | None = None  # its digest
    cache_secrets: tuple[str, ...]

    inputs: str  # a digest of the profile, vars and environment, for which the next four hold
    address: dict[str, Any] = {}
    relations: dict[str, str] = {}
    unsafe: list[str] = []
    windows: dict[str, str] = {}

    narrowed: bool  # by the trigger form, by dbt's flags or by state
    has_end_hooks: bool
    trial: bool = msgspec.field(default=False, name="aside")  # it has vars from the form, or an event-time window
    run_context: RunContext = msgspec.field(default_factory=RunContext)

    def holds(self, context: Any) -> bool:
        """Clearing is deliberate, and often follows a deploy: from then on, tasks run what the DAG file names."""
        return bool(self.clear_number == context["dag_run"].clear_number)
