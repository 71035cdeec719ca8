"""What the tasks of one DbtDag or DbtTaskGroup know of each other: from the plan, and from prepare."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from cosmos_k8s.graph.criteria import UNLIMITED
from cosmos_k8s.graph.plan import Plan, PlannedTask
from cosmos_k8s.graph.selection import reach
from cosmos_k8s.protocol.requests import NO_OP_NODES
from cosmos_k8s.protocol.records import GOOD_STATUSES
from cosmos_k8s.settings.config import RenderConfig

# XCom keys. Those that grow with the project are read only by the tasks that need them.
PREPARED = "dbt_run"
SELECTED = "dbt_selected"
RELATIONS = "dbt_relations"
DEFERRED = "dbt_deferred"
RESULTS = "dbt_results"
BUILT = "dbt_built"
STORE_ERROR = "dbt_store_error"


class Prepared(msgspec.Struct, frozen=True, kw_only=True):
    """What prepare fixes for the rest of a DAG run."""

    invocation_id: str
    now: str
    clear_number: int
    inputs: str  # a digest of the profile, vars and environment
    image: str  # as the DAG names it
    pinned_image: str | None
    user: int | None
    fingerprint: str
    cache_secrets: tuple[str, ...]
    narrowed: bool  # by the trigger form, or by state
    has_end_hooks: bool
    dbt_version: str = ""
    aside: bool = False  # its tables are not those of a usual run, as in a backfill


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
    def nodes(self) -> list[str]:
        return [uid for task in self.plan.tasks for uid in task.nodes]

    def from_prepare(self, context: Mapping[str, Any], key: str) -> Any:
        return context["ti"].xcom_pull(task_ids=self.prepare_id, key=key)

    def prepared(self, context: Mapping[str, Any]) -> Prepared | None:
        return msgspec.convert(self.from_prepare(context, PREPARED), Prepared | None)

    def parents(self) -> dict[str, list[str]]:
        """The parents of every node that runs, and of all their ancestors."""
        graph, found, pending = self.plan.graph.nodes, {}, self.nodes
        while pending:
            if (uid := pending.pop()) not in found and uid in graph:
                found[uid] = list(graph[uid].depends_on)
                pending += found[uid]
        return found

    def shared_tables(self, task: PlannedTask) -> set[str]:
        """The nodes that a task reads, and those it builds for other tasks to read."""
        own = set(task.nodes)
        others = (uid for uid in self.nodes if uid not in own)
        return (self.read_by(own) - own) | (self.read_by(others) & own)

    def no_op_results(self, wanted: set[str], results: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """What `dbt build` reports for exposures and saved queries: each is skipped if it is below a failure."""
        graph, children = self.plan.graph.nodes, defaultdict(list)
        for uid, node in graph.items():
            for parent in node.depends_on:
                children[parent].append(uid)
        failed = [graph[result["unique_id"]] for result in results if result["status"] not in GOOD_STATUSES]
        roots = {uid for node in failed for uid in (node.depends_on if node.is_test else [node.unique_id])}
        below = reach(roots, children, UNLIMITED)
        return [
            {"unique_id": uid} | ({"status": "skipped"} if uid in below else {"status": "no-op", "message": "NO-OP"})
            for uid in sorted(wanted & self.plan.selected)
            if uid.startswith(NO_OP_NODES)
        ]

    def descendant_ids(self, task: PlannedTask) -> list[str]:
        below = {task.id}
        for other in self.plan.tasks:
            if not below.isdisjoint(other.upstream):
                below.add(other.id)
        return sorted(self.prefix + task_id for task_id in below - {task.id})

    def read_by(self, readers: Iterable[str]) -> set[str]:
        """Their parents, through ephemeral models."""
        graph, seen, pending = self.plan.graph.nodes, set[str](), list(readers)
        while pending:
            parents = {uid for uid in graph[pending.pop()].depends_on if uid in graph} - seen
            seen |= parents
            pending += (uid for uid in parents if graph[uid].is_ephemeral)
        return {uid for uid in seen if not graph[uid].is_ephemeral}


def task_states(context: Mapping[str, Any], task_ids: list[str]) -> dict[str, str | None]:
    ti = context["ti"]
    return dict(ti.get_task_states(dag_id=ti.dag_id, task_ids=task_ids, run_ids=[ti.run_id]).get(ti.run_id, {}))
