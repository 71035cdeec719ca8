"""A DAG's state in its artifact store: reading what earlier runs left, and leaving this run's. See up_to_date.py."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import msgspec

from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.results import NodeResult
from cosmos_k8s.protocol.records import GOOD_STATUSES
from cosmos_k8s.state.artifacts import MANIFEST, RUN_RESULTS, SOURCES, Row, artifacts, as_row
from cosmos_k8s.state.paths import FINISHED, STARTED, STATE, TOUCHED, StorePaths
from cosmos_k8s.state.up_to_date import Parents, Previous, RunState, Write, digest, up_to_date

_POINTER_SECONDS = 20
# Writes are filed by the hour, so that a run lists only the recent ones. One may show late, or be dated by a clock that
# is off, by this much. S3 refuses a client whose clock is off by a quarter of it.
_LATE_SECONDS = 3600
# With no state, how far back to look for tasks that have yet to start their job.
_FIRST_LOOK_SECONDS = 7 * 24 * 3600
_STARTED, _ENDED = ".started.json", ".ended.json"


class Store(Protocol):
    url: str

    def read(self, names: Sequence[str], seconds: float = ...) -> list[bytes | None]: ...

    def names(self, folder: str) -> list[str]: ...

    def write(self, contents: Mapping[str, bytes]) -> None: ...


@dataclass(frozen=True)
class TaskResults:
    task_id: str
    attempt: int | None
    results: list[NodeResult]


@dataclass(frozen=True)
class History:
    store: Store
    paths: StorePaths

    def previous(self, pointer: str, parents: Parents, may_start_job: Callable[[Write], bool], now: float) -> Previous:
        """`may_start_job` is asked of each write that has no end. It is false once that try has died.

        A job that it left running holds its relations, so whatever builds them next comes after it.
        """
        run_id = self._run_at(pointer)
        state, files = (run_id and self._read_run(run_id)) or (None, {})
        since = (state and state.writes_since) or _hour(
            0 if state and state.state_select else now - _FIRST_LOOK_SECONDS
        )
        names, seen = self._list_writes(since), set(state.seen_writes if state else ())
        # A DAG without state_select records no writes. Any that are there are from a time when it had one.
        compared = bool(state and state.state_select)
        unseen = [name for name in names if name not in seen and (compared or name.endswith(_STARTED))]
        writes = self._read_writes(self.paths.writes(), unseen)
        running = {name for name, write in writes.items() if not write.ended_at and may_start_job(write)}
        following = max(since, min([_hour(now - _LATE_SECONDS), *(name.partition("/")[0] for name in running)]))

        counted = list(writes.values()) if compared else []
        if state and not state.writes_since:  # release 0.2 kept one record for each task
            folder = self.paths.top(TOUCHED)
            touched = self._read_writes(folder, [name for name in self.store.names(folder) if name.endswith(".json")])
            counted += [write for write in touched.values() if compared and write.id not in seen]
        current = up_to_date(state, counted, parents) if state else set()
        return Previous(state, files, current, [n for n in names if n >= following and n not in running], following)

    def record(self, write: Write) -> None:
        name = f"{_hour(write.started_at)}/{write.id}{_ENDED if write.ended_at else _STARTED}"
        self.store.write({self.paths.writes(name): msgspec.json.encode(write)})

    def begin(self, run_id: str, manifest: bytes, state: RunState, *, compare_next: bool) -> None:
        run = {MANIFEST: manifest, STATE: msgspec.json.encode(state)}
        files = {self.paths.run(run_id, name): content for name, content in run.items()}
        if compare_next:
            files[self.paths.top(STARTED)] = msgspec.json.encode({"run_id": run_id})
        self.store.write(files)

    def end(self, run_id: str, tasks: Iterable[TaskResults], dbt_version: str, invocation_id: str) -> None:
        """XCom says how each node ended. The tasks' own files, where they reached the store, add the detail."""
        is_latest = self._run_at(STARTED) == run_id
        tasks = list(tasks)
        names = [
            self.paths.attempt(run_id, task.task_id, task.attempt, name)
            for task in tasks
            for name in {SOURCES if result.kind == "source" else RUN_RESULTS for result in task.results}
            if task.attempt
        ]
        state, *stored = self.store.read([self.paths.run(run_id, STATE), *names])
        with self._decoding(self.paths.run(run_id, "")):
            full = {row["unique_id"]: row for file in stored if file for row in msgspec.json.decode(file)["results"]}
            measured = msgspec.json.decode(state, type=RunState).freshness if state else []
        rows = {row["unique_id"]: row for row in measured}
        rows |= {result.unique_id: _row(result, full) for task in tasks for result in task.results}
        merged = artifacts(rows.values(), dbt_version, invocation_id)
        files = {self.paths.run(run_id, name): msgspec.json.encode(file) for name, file in merged.items()}
        if is_latest:
            files[self.paths.top(FINISHED)] = msgspec.json.encode({"run_id": run_id})
        self.store.write(files)

    def _list_writes(self, since: str) -> list[str]:
        """The latest record of each write that began in this hour or later."""
        hours = (hour for hour in self.store.names(self.paths.writes()) if hour >= since)
        names = {f"{hour}/{name}" for hour in hours for name in self.store.names(self.paths.writes(hour))}
        ended = {name for name in names if name.endswith(_ENDED)}
        started = {name for name in names if name.endswith(_STARTED)}
        return sorted(ended | started - {name.removesuffix(_ENDED) + _STARTED for name in ended})

    def _read_writes(self, folder: str, names: Sequence[str]) -> dict[str, Write]:
        files = dict(zip(names, self.store.read([f"{folder}/{name}" for name in names]), strict=True))
        writes = {}
        for name, file in files.items():
            with self._decoding(f"{folder}/{name}"):
                if file is not None:
                    writes[name] = msgspec.json.decode(file, type=Write)
        return writes

    def _read_run(self, run_id: str) -> tuple[RunState, dict[str, str]] | None:
        """Return None unless the state and its manifest are there and belong together."""
        names = [self.paths.run(run_id, name) for name in (STATE, MANIFEST, RUN_RESULTS)]
        stored, manifest, merged = self.store.read(names)
        if stored is None or manifest is None:
            return None
        with self._decoding(self.paths.run(run_id, "")):
            state = msgspec.json.decode(stored, type=RunState)
            if digest(manifest) != state.manifest_sha256:
                return None
            results = msgspec.json.decode(merged) if merged else None
            # A prepare that ran again in the same DAG run has made the results before it void.
            rows = results["results"] if results and results["metadata"]["invocation_id"] == state.invocation_id else []
            if not state.writes_since:
                good = [row["unique_id"] for row in rows if _is_good(row)]
                state = msgspec.structs.replace(state, up_to_date=[*state.up_to_date, *good])
            written = artifacts([*rows, *state.freshness], state.dbt_version, state.invocation_id)
        files = {name: msgspec.json.encode(written[name]).decode() for name in (RUN_RESULTS, SOURCES)}
        return state, files | {MANIFEST: manifest.decode()}

    def _run_at(self, pointer: str) -> str | None:
        (found,) = self.store.read([self.paths.top(pointer)], _POINTER_SECONDS)
        with self._decoding(self.paths.top(pointer)):
            return None if found is None else str(msgspec.json.decode(found)["run_id"])

    @contextmanager
    def _decoding(self, name: str) -> Iterator[None]:
        try:
            yield
        except (msgspec.DecodeError, ValueError, LookupError, TypeError) as error:
            problem = f"{name} in the artifact store {self.store.url} is damaged ({error!r})"
            raise Failure(
                Kind.STORE, f"{problem}; delete it, and the next run builds everything.", retry=False
            ) from None


def _row(result: NodeResult, full: Mapping[str, Row]) -> Row:
    stored = full.get(result.unique_id)
    # A deleted run of the same id may have left a file in this attempt's place.
    same = stored and (stored["status"], round(stored.get("execution_time") or 0, 3)) == (
        result.status,
        result.execution_time,
    )
    return stored if stored and same else as_row(result)


def _hour(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H", time.gmtime(seconds))


def _is_good(row: Row) -> bool:
    return row["status"] in GOOD_STATUSES and not (row.get("batch_results") or {}).get("failed")
