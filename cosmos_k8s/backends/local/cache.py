"""This user's folder of caches, and the locks in it."""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_dir(*parts: str) -> Path:
    """It holds kubeconfigs and environment values, so nobody else may enter it."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cosmos-k8s"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root.joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def name_for(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]


@contextmanager
def holding(file: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[int]:
    """Hold a lock, calling `waiting` until it is free. A child that is given its descriptor holds it too."""
    with file.open("w") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                waiting()
                time.sleep(0.1)
        yield lock.fileno()
