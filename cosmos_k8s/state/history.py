"""A DAG's state in its artifact store: reading what the last run left, and leaving this run's. See results/state.py."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import msgspec

from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.results import NodeResult
from cosmos_k8s.state.artifacts import MANIFEST, RUN_RESULTS, SOURCES, Row, artifacts, as_row
from cosmos_k8s.state.paths import FINISHED, STARTED, STATE, TOUCHED, Places
from cosmos_k8s.state.up_to_date import Basis, State, Touch, recall

_POINTER_SECONDS = 20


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
    places: Places

    def state(self, pointer: str) -> State | None:
        if (run_id := self._run_at(pointer)) is None:
            return None
        files = self.store.read([self.places.run(run_id, name) for name in (STATE, MANIFEST, RUN_RESULTS)])
        with self._decoding(self.places.run(run_id, "")):
            return recall(run_id, *files)

    def touches(self) -> list[Touch]:
        folder = self.places.top(TOUCHED)
        files = self.store.read([name for name in self.store.names(folder) if name.endswith(".json")])
        with self._decoding(self.places.top("")):
            return [msgspec.json.decode(file, type=Touch) for file in files if file]

    def touch(self, task_id: str, nodes: Iterable[str]) -> None:
        self.store.write({self.places.touched(task_id): msgspec.json.encode(Touch(uuid.uuid4().hex, list(nodes)))})

    def begin(self, run_id: str, manifest: bytes, basis: Basis, *, aside: bool) -> None:
        """A run that is `aside` is not the one that the next compares with."""
        run = {MANIFEST: manifest, STATE: msgspec.json.encode(basis)}
        files = {self.places.run(run_id, name): content for name, content in run.items()}
        if not aside:
            files[self.places.top(STARTED)] = msgspec.json.encode({"run_id": run_id})
        self.store.write(files)

    def end(self, run_id: str, tasks: Iterable[TaskResults], dbt_version: str, invocation_id: str) -> None:
        """XCom says how each node ended. The tasks' own files, where they reached the store, add the detail."""
        is_latest = self._run_at(STARTED) == run_id
        tasks = list(tasks)
        names = [
            self.places.attempt(run_id, task.task_id, task.attempt, name)
            for task in tasks
            for name in {SOURCES if result.kind == "source" else RUN_RESULTS for result in task.results}
            if task.attempt
        ]
        basis, *stored = self.store.read([self.places.run(run_id, STATE), *names])
        with self._decoding(self.places.run(run_id, "")):
            full = {row["unique_id"]: row for file in stored if file for row in msgspec.json.decode(file)["results"]}
            measured = msgspec.json.decode(basis, type=Basis).freshness if basis else []
        rows = {row["unique_id"]: row for row in measured}
        rows |= {result.unique_id: _row(result, full) for task in tasks for result in task.results}
        merged = artifacts(rows.values(), dbt_version, invocation_id)
        files = {self.places.run(run_id, name): msgspec.json.encode(file) for name, file in merged.items()}
        if is_latest:
            files[self.places.top(FINISHED)] = msgspec.json.encode({"run_id": run_id})
        self.store.write(files)

    def _run_at(self, pointer: str) -> str | None:
        (found,) = self.store.read([self.places.top(pointer)], _POINTER_SECONDS)
        with self._decoding(self.places.top(pointer)):
            return None if found is None else str(msgspec.json.decode(found)["run_id"])

    @contextmanager
    def _decoding(self, place: str) -> Iterator[None]:
        try:
            yield
        except (msgspec.DecodeError, ValueError, LookupError, TypeError) as error:
            problem = f"{place} in the artifact store {self.store.url} is damaged ({error!r})"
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
