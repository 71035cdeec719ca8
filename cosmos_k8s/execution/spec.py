"""All that is needed to run one try of a task, as plain values. Nothing below an operator sees more than this."""

from dataclasses import dataclass, field
from typing import Any

from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.protocol.requests import Request
from cosmos_k8s.settings.config import ExecutionConfig


@dataclass(frozen=True, kw_only=True)
class TaskInstance:
    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1
    try_number: int = 1
    prepare_id: str | None = None  # of its DbtDag or DbtTaskGroup


@dataclass(frozen=True, kw_only=True)
class WarmSettings:
    """Tasks share a warm pod if they agree on its manifest and on all of this, except `wanted`."""

    wanted: bool  # a task with a pod of its own must still stop its earlier jobs in warm ones
    identity: object
    claims: tuple[str, ...]  # they cover those of every job that the pod may run
    pods: int = 1
    resources: dict[str, Any] = field(default_factory=dict)
    idle_seconds: int = 300


@dataclass(frozen=True, kw_only=True)
class PodSettings:
    manifest: dict[str, Any] = field(repr=False)  # the pod that the user's settings describe
    base: str = "base"  # the name of dbt's container
    python: str = "python3"
    entrypoint: tuple[str, ...] = ()
    secret_name: str | None = None  # of a Secret that holds the profile
    deadline_seconds: int = 24 * 3600
    schedule_timeout: float = 600
    startup_timeout: float = 600
    max_memory: str | None = None
    on_finish_action: str = "delete_pod"
    deferrable: bool = False
    warm: WarmSettings | None = None
    # From prepare, or from an earlier try.
    image_digest: str | None = None
    cache_secrets: tuple[str, ...] = ()
    user: int | None = None
    memory: str | None = None


@dataclass(frozen=True, kw_only=True)
class LocalSettings:
    execution: ExecutionConfig
    image: str | None = None  # for Docker


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    task: TaskInstance
    subject: str  # what messages call the work
    request: Request
    where: PodSettings | LocalSettings
    profile: Profile
    claims: tuple[str, ...] | None = ()  # on the relations that it writes; None if dbt must be asked
    unsafe: frozenset[str] = frozenset()  # the nodes that must not run twice
    outlives_kill: bool = False  # the job is left running when Airflow stops the task
