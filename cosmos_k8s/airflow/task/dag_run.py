"""What the tasks of one DbtDag or DbtTaskGroup know of each other: from the plan, and from prepare."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from cosmos_k8s.airflow.task.prepared import PLAN, PREPARED, Prepared
from cosmos_k8s.graph.criteria import UNLIMITED
from cosmos_k8s.graph.plan import Plan
from cosmos_k8s.graph.selection import reach
from cosmos_k8s.protocol.records import GOOD_STATUSES
from cosmos_k8s.protocol.requests import NO_OP_NODES
from cosmos_k8s.settings.config import RenderConfig

Context = Mapping[str, Any]
ACTIVE_STATES = ("scheduled", "queued", "running", "deferred", "restarting", "up_for_retry")


class Work(msgspec.Struct, frozen=True, array_like=True):
    """A planned task, as much of it as a run keeps to."""

    nodes: tuple[str, ...]
    upstream: tuple[str, ...]


@dataclass(frozen=True)
class RunLayout:
    plan: Plan
    render_config: RenderConfig
    prefix: str  # of the task ids
    trigger_form: bool

    def __deepcopy__(self, memo: object) -> "RunLayout":
        return self

    @property
    def prepare_id(self) -> str:
        return f"{self.prefix}prepare"

    @property
    def finish_id(self) -> str:
        return f"{self.prefix}finish"

    @property
    def tolerates_skips(self) -> bool:
        """Whether a node's task runs after a parent that has skipped itself."""
        return self.trigger_form or bool(self.render_config.state_select)

    @property
    def nodes(self) -> list[str]:
        return [uid for task in self.plan.tasks for uid in task.nodes]

    @cached_property
    def tasks(self) -> dict[str, Work]:
        """By Airflow's id, each after its upstream."""
        full = self.prefix.__add__
        return {full(task.id): Work(task.nodes, tuple(map(full, task.upstream))) for task in self.plan.tasks}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.tasks)).hexdigest()[:16]

    def from_prepare(self, context: Context, key: str) -> Any:
        return context["ti"].xcom_pull(task_ids=self.prepare_id, key=key)

    def prepared(self, context: Context) -> Prepared | None:
        return msgspec.convert(self.from_prepare(context, PREPARED), Prepared | None)

    def tasks_of_run(self, context: Context, prepared: Prepared | None) -> dict[str, Work]:
        """`tasks` itself, unless a deploy has changed them since prepare."""
        if prepared and prepared.holds(context) and prepared.plan not in (None, self.digest):
            return dict(msgspec.convert(self.from_prepare(context, PLAN), list[tuple[str, Work]]))
        return self.tasks

    def parents(self) -> dict[str, list[str]]:
        """The parents of every node that runs, and of all their ancestors."""
        graph, found, pending = self.plan.graph.nodes, {}, self.nodes
        while pending:
            if (uid := pending.pop()) not in found and uid in graph:
                found[uid] = list(graph[uid].depends_on)
                pending += found[uid]
        return found

    def shared_tables(self, nodes: Iterable[str]) -> set[str]:
        """The nodes that a task reads, and those it builds for other tasks to read."""
        own = set(nodes)
        others = (uid for uid in self.nodes if uid not in own)
        return (self.read_by(own) - own) | (self.read_by(others) & own)

    def no_op_results(self, wanted: set[str], results: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """What `dbt build` reports for exposures and saved queries: each is skipped if it is below a failure."""
        graph, children = self.plan.graph.nodes, defaultdict(list)
        for uid, node in graph.items():
            for parent in node.depends_on:
                children[parent].append(uid)
        failed = [graph.get(result["unique_id"]) for result in results if result["status"] not in GOOD_STATUSES]
        roots = {uid for node in failed if node for uid in (node.depends_on if node.is_test else [node.unique_id])}
        below = reach(roots, children, UNLIMITED)
        return [
            {"unique_id": uid} | ({"status": "skipped"} if uid in below else {"status": "no-op", "message": "NO-OP"})
            for uid in sorted(wanted & self.plan.selected)
            if uid.startswith(NO_OP_NODES)
        ]

    def descendant_ids(self, task_id: str) -> list[str]:
        below = {task_id}
        for other, work in self.tasks.items():
            if not below.isdisjoint(work.upstream):
                below.add(other)
        return sorted(below - {task_id})

    def read_by(self, readers: Iterable[str]) -> set[str]:
        """Their parents, through ephemeral models."""
        graph = self.plan.graph.nodes
        seen, pending = set[str](), [uid for uid in readers if uid in graph]
        while pending:
            parents = {uid for uid in graph[pending.pop()].depends_on if uid in graph} - seen
            seen |= parents
            pending += (uid for uid in parents if graph[uid].is_ephemeral)
        return {uid for uid in seen if not graph[uid].is_ephemeral}


def upstream_with_nodes(tasks: Mapping[str, Work], task_id: str) -> set[str]:
    """The tasks that it waits for, through empty ones."""
    edges = {other: list(work.upstream) for other, work in tasks.items() if other == task_id or not work.nodes}
    return {other for other in reach({task_id}, edges, UNLIMITED) - {task_id} if tasks[other].nodes}


def task_states(context: Context, task_ids: list[str] | None = None) -> dict[str, str | None]:
    ti = context["ti"]
    return dict(ti.get_task_states(dag_id=ti.dag_id, task_ids=task_ids, run_ids=[ti.run_id]).get(ti.run_id, {}))
