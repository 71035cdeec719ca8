"""The interface of a place where jobs run. A job is one runner with one request."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.execution.results import Report
from cosmos_k8s.execution.spec import TaskInstance, TaskSpec


class Handle(msgspec.Struct, frozen=True):
    """How a later try finds a job. It is stored."""

    pod: str  # or, with no cluster, a folder
    # In a warm pod, whose name a later one may bear.
    uid: str | None = None
    job: str | None = None


@dataclass(frozen=True, kw_only=True)
class Container:
    """What a job ran in, if that was a pod."""

    image_digest: str | None = None
    user: int | None = None  # if it is not the image's own
    resources: dict[str, Any] = field(default_factory=dict)
    more_memory: str | None = None  # what a retry may have
    shared: bool = False  # with other tasks, in a warm pod
    exit_code: int | None = None


@dataclass(frozen=True)
class JobEnd:
    report: Report | None  # None if the journal could not be had
    failure: Failure | None = None  # what befell the job, unless its runner reached its end undisturbed
    may_have_run: bool = True
    container: Container | None = None


@dataclass(frozen=True)
class Exports:
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    cache_secrets: tuple[str, ...] = ()


class Deferred(BaseException):
    """The job runs on without a worker, and the task is to resume when this pod has ended."""

    def __init__(self, pod: dict[str, Any]) -> None:
        self.pod = pod


class Job(Protocol):
    """Any method may raise Failure. If `stop` does, the job's fate is unknown."""

    @property
    def handle(self) -> Handle: ...

    def start(self) -> None:
        """Let dbt run. From here on the job outlives its task."""

    def follow(self) -> JobEnd:
        """Relay the log until the job has ended."""

    def stop(self) -> JobEnd:
        """Cancel the job, and wait until it has said how far it got."""

    def release(self, *, green: bool) -> Exports:
        """Once its end is saved: take what a green job has left for the task, and remove the rest."""


class Backend(Protocol):
    def reserve(self, spec: TaskSpec) -> Job:
        """Return a job that cannot run yet, once no other job runs this task instance or has one of its claims."""

    def find(self, spec: TaskSpec, handle: Handle) -> Job:
        """Return the job that an earlier try reserved. Raise LostError if there is no trace of it."""

    def sweep(self, task: TaskInstance, task_ids: Collection[str], active: Collection[str]) -> None:
        """Stop and remove what these tasks have left of this DAG run, and nothing that the `active` ones need."""
