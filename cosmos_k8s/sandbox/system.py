"""What the sandbox needs of the machine: locks, and waiting."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from cosmos_k8s.backends.local.cache import cache_dir, holding
from cosmos_k8s.errors import CosmosK8sError

T = TypeVar("T")
Say = Callable[[str], None]


class SandboxError(CosmosK8sError):
    """The cluster, Postgres or Airflow could not be set up."""


def locked(name: str, *, wait: bool = True) -> AbstractContextManager[int]:
    """Hold a lock that dies with this process. Without `wait`, raise BlockingIOError if another has it."""

    def waiting() -> None:
        if not wait:
            raise BlockingIOError(name)

    return holding(cache_dir("locks") / name, waiting)


def wait_for(probe: Callable[[], T | None], what: str, timeout: float = 120, interval: float = 0.2) -> T:
    """Return the probe's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise SandboxError(f"Gave up after waiting {timeout:.0f} s for {what}.")
        time.sleep(interval)
    return value
