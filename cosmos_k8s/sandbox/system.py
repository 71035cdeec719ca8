"""What the sandbox needs of the machine: its files, programs, locks and patience."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from cosmos_k8s.backends.local.cache import cache_dir, holding
from cosmos_k8s.errors import CosmosK8sError

T = TypeVar("T")
Say = Callable[[str], None]


class SandboxError(CosmosK8sError):
    """An image, the cluster, Postgres or Airflow could not be set up."""


def shipped(name: str) -> Path:
    """Return `images` or `examples`: a wheel carries them inside the package, a checkout beside it."""
    package = Path(__file__).parents[1]
    return (package / "data" if (package / "data").is_dir() else package.parent) / name


def locked(name: str, *, wait: bool = True) -> AbstractContextManager[int]:
    """Hold a lock that dies with this process. Without `wait`, raise BlockingIOError if another has it."""

    def waiting() -> None:
        if not wait:
            raise BlockingIOError(name)

    return holding(cache_dir("locks") / name, waiting)


def run(*command: str | Path, env: Mapping[str, str] | None = None, stdin: Path = Path(os.devnull)) -> str:
    """Return a program's output, or raise with the end of what it printed. `env` adds to this process's."""
    with stdin.open("rb") as source:
        done = subprocess.run(command, env={**os.environ, **(env or {})}, stdin=source, capture_output=True)
    output = done.stdout.decode(errors="replace")
    if done.returncode:
        printed = tail(output) + "\n" + tail(done.stderr.decode(errors="replace"))
        name = " ".join(Path(word).name for word in command[:3])
        raise SandboxError(f"`{name}` exited with {done.returncode}:\n{printed.strip()}")
    return output


def succeeds(*command: str | Path, env: Mapping[str, str] | None = None) -> bool:
    try:
        run(*command, env=env)
    except (SandboxError, FileNotFoundError):
        return False
    return True


def tail(text: str, lines: int = 25) -> str:
    return "\n".join(text.splitlines()[-lines:])


def wait_for(probe: Callable[[], T | None], what: str, timeout: float = 120, interval: float = 0.2) -> T:
    """Return the probe's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise SandboxError(f"Gave up after waiting {timeout:.0f} s for {what}.")
        time.sleep(interval)
    return value
