"""A DAG run's tasks on one clock: where each one's time went, and the chain that set the run's length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import pairwise

from cosmos_k8s.execution.results import NodeResult

PHASES = ("waiting", "start", "sql", "other")


@dataclass(frozen=True)
class Usage:
    """What dbt's process used, beside what its pod asked for. Memory is in bytes and CPU in cores."""

    memory: float | None
    cpu: float | None  # the average
    seconds: float
    requests: Mapping[str, float]
    limits: Mapping[str, float]
    shared: bool  # a warm pod's requests are not this task's alone


@dataclass(frozen=True)
class TaskRecord:
    """The latest try of one task instance."""

    task_id: str
    state: str | None
    map_index: int = -1
    tries: int = 0
    upstream: Sequence[str] = ()
    started: datetime | None = None
    ended: datetime | None = None
    description: str = ""
    results: Sequence[NodeResult] = ()
    failure: Mapping[str, str] | None = None
    store_error: str | None = None
    usage: Usage | None = None
    is_node: bool = True  # False for prepare, finish and the stand-alone operators, which no `meta` sizes

    @property
    def label(self) -> str:
        return self.task_id if self.map_index < 0 else f"{self.task_id}[{self.map_index}]"


@dataclass(frozen=True)
class RunRecord:
    dag_id: str
    run_id: str
    state: str
    started: datetime
    ended: datetime  # the present, for a run that has not ended
    tasks: Sequence[TaskRecord]


@dataclass(frozen=True, eq=False)
class Span:
    """`marks` are the seconds into the run at which each of PHASES began, and then the task's end."""

    task: TaskRecord
    marks: tuple[float, ...]
    after: str | None = field(repr=False)  # the task that it waited for last

    @property
    def phases(self) -> list[tuple[str, float, float]]:
        """Each one's name, start and length."""
        return [(name, a, b - a) for name, (a, b) in zip(PHASES, pairwise(self.marks), strict=True) if b > a]

    @property
    def seconds(self) -> float:
        return self.marks[-1] - self.marks[1]


class Timeline:
    def __init__(self, run: RunRecord) -> None:
        begun = [(task.started, task.ended or run.ended, task) for task in run.tasks if task.started]
        # Clearing a task moves the run's own start.
        self._zero = min([run.started, *(started for started, _, _ in begun)])
        self._ends = {task.task_id: self._at(ended) for _, ended, task in sorted(begun, key=lambda each: each[1])}
        self.seconds = max([self._at(run.ended), *self._ends.values(), 0.001])
        spans = (self._span(task, self._at(started), self._at(ended)) for started, ended, task in begun)
        self.spans = sorted(spans, key=lambda span: span.marks[1])

    @cached_property
    def critical_path(self) -> list[Span]:
        """From the last task to end, back through the parent that each waited for."""
        last = {span.task.task_id: span for span in sorted(self.spans, key=lambda span: span.marks[-1])}
        path, task_id = [], max(last, key=self._ends.__getitem__, default=None)
        while span := last.pop(task_id or "", None):
            path.append(span)
            task_id = span.after
        return path[::-1]

    def _at(self, moment: datetime) -> float:
        return (moment - self._zero).total_seconds()

    def _span(self, task: TaskRecord, start: float, end: float) -> Span:
        after = max(
            (parent for parent in task.upstream if parent in self._ends), key=self._ends.__getitem__, default=None
        )
        ready, end = min(self._ends[after] if after else 0, start), max(start, end)
        times = [
            (self._at(datetime.fromisoformat(each.started_at)), self._at(datetime.fromisoformat(each.completed_at)))
            for each in task.results
            if each.started_at and each.completed_at
        ]
        # Some may be an earlier try's, and a pod's clock is not Airflow's.
        if times := [(first, last) for first, last in times if last > start]:
            sql = (min(first for first, _ in times), max(last for _, last in times))
        else:
            sql = (end, end) if task.usage else (start, start)
        return Span(task, (ready, start, *(min(max(mark, start), end) for mark in sql), end), after)
