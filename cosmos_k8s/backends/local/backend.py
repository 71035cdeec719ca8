"""Runs jobs on this machine. Each shows its claims in a locked file in the cache folder."""

import fcntl
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from cosmos_k8s.backends.local.cache import cache_dir, holding, name_for
from cosmos_k8s.backends.local.job import LocalJob
from cosmos_k8s.backends.local.launchers import launcher_of, target_of
from cosmos_k8s.backends.waiting import wait_while
from cosmos_k8s.execution.backend import Handle, Job
from cosmos_k8s.execution.failure import Kind, LostError
from cosmos_k8s.execution.host import Host
from cosmos_k8s.execution.spec import TaskInstance, TaskSpec
from cosmos_k8s.protocol.claims import claim, is_locked, overlap

# A run removes its own parse cache, but only from the machine that finish runs on.
_PARSE_CACHE_SECONDS = 24 * 3600


class LocalBackend:
    """With a `parse_cache`, its jobs only parse, and keep dbt's cache in that file."""

    def __init__(self, host: Host, parse_cache: Path | None = None) -> None:
        self._host, self._parse_cache = host, parse_cache

    def reserve(self, spec: TaskSpec) -> Job:
        launcher, task, target = launcher_of(spec), spec.task, target_of(spec.profile)
        claims = [*(spec.claims or ()), claim("task", repr((task.dag_id, task.run_id, task.task_id, task.map_index)))]
        if target.get("type") == "duckdb" and not self._parse_cache:  # a file has one writer at a time
            claims.append(claim("file", str(target.get("path"))))
        reserved: list[tuple[Path, BinaryIO]] = []

        def other_writer() -> str | None:
            with holding(cache_dir() / "claims.lock"):
                if any(overlap(claims, held) for held in map(_held, cache_dir("claims").iterdir())):
                    return "Waiting for another dbt, so that only one job at a time writes a table or a DuckDB file."
                folder = Path(tempfile.mkdtemp(prefix="cosmos-k8s-"))
                lock = _claims_file(folder).open("wb", buffering=0)
                fcntl.flock(lock, fcntl.LOCK_EX)
                lock.write(" ".join(claims).encode())
                reserved.append((folder, lock))
            return None

        wait_while(other_writer, self._host.check, 0.1)
        ((folder, lock),) = reserved
        return LocalJob(folder, spec, launcher, self._host.check, self._cache(spec), _claims_file(folder), lock)

    def find(self, spec: TaskSpec, handle: Handle) -> Job:
        if not (folder := Path(handle.pod)).is_absolute() or not folder.exists():
            problem = "The last try's folder is not on this machine, so its result is lost."
            raise LostError(Kind.RESULT_LOST, problem, retry=True)
        return LocalJob(folder, spec, launcher_of(spec), self._host.check, self._cache(spec), _claims_file(folder))

    def sweep(self, task: TaskInstance, task_ids: Collection[str], active: Collection[str]) -> None:
        for file in cache_dir("parsed").iterdir() if task.prepare_id in task_ids else ():
            with suppress(FileNotFoundError):
                if file.stem == _run_name(task) or time.time() - file.stat().st_mtime > _PARSE_CACHE_SECONDS:
                    file.unlink()

    def _cache(self, spec: TaskSpec) -> Path | None:
        """dbt's cache holds what the project made of run_started_at, so it serves only the run that made it."""
        if invocation_id := spec.request.invocation.invocation_id:
            return cache_dir("parsed") / f"{_run_name(spec.task)}.{invocation_id}"
        return self._parse_cache


def _run_name(task: TaskInstance) -> str:
    return name_for(task.dag_id, task.run_id, task.prepare_id)


def _claims_file(folder: Path) -> Path:
    return cache_dir("claims") / folder.name


def _held(file: Path) -> list[str]:
    with suppress(FileNotFoundError):
        if is_locked(str(file)):
            return file.read_text().split()
        file.unlink()
    return []
