"""Which nodes are up to date, from a run's stored state and the writes that it has not seen.

Every task records a Write before its job starts, and again once the job has ended. No record is ever overwritten.
prepare stores a RunState before anything is built. It names the writes that had ended by then, and the nodes that are
up to date and that the run leaves alone. Any other write, of whichever run and whenever it began, puts its nodes out of
date, unless it is that run's own good build. So a RunState is right however old it is, and whatever died or overlapped.

prepare's job has dbt add the descendants of every node that is out of date.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any

import msgspec

from cosmos_k8s.graph.criteria import UNLIMITED
from cosmos_k8s.graph.selection import reach
from cosmos_k8s.protocol.records import Resolved
from cosmos_k8s.protocol.requests import StateComparison
from cosmos_k8s.state.artifacts import Row

Parents = Mapping[str, Sequence[str]]

# All that dbt needs of a node to defer to it.
_DEFER_FIELDS = frozenset(
    {"database", "schema", "alias", "relation_name", "name", "unique_id", "resource_type", "package_name", "fqn"}
    | {"path", "original_file_path", "checksum", "config"}
)


class RunState(msgspec.Struct, frozen=True, kw_only=True):
    """state.json."""

    invocation_id: str
    dbt_version: str
    manifest_sha256: str
    state_select: list[str]
    address: dict[str, Any]
    relations: dict[str, str]
    up_to_date: list[str]
    freshness: list[Row]  # the rows of sources.json, from before anything was built
    seen_writes: list[str] = msgspec.field(name="touches")
    # It has also seen every write that began before this hour. Empty if the run's tasks record no writes.
    writes_since: str = ""


class Write(msgspec.Struct, frozen=True, kw_only=True):
    """One try of a task. Times are seconds since 1970, by the worker's clock."""

    id: str
    nodes: list[str]
    run_id: str = ""
    task_id: str = ""
    started_at: float = 0
    ended_at: float | None = None
    good: list[str] = []
    relations: list[str] = []  # where it built them
    # Of the prepare whose project and vars it used. None if they may have been others.
    invocation_id: str | None = None


@dataclass(frozen=True)
class Previous:
    """What a run compares with."""

    state: RunState | None = None
    files: dict[str, str] = field(default_factory=dict)  # for dbt's --state
    up_to_date: set[str] = field(default_factory=set)
    # For the RunState that follows from it.
    seen_writes: list[str] = field(default_factory=list)
    writes_since: str = ""

    def comparison(self, selectors: Sequence[str], *, forced: bool, same_tables: bool = True) -> StateComparison:
        own = self.state if same_tables else None
        return StateComparison(
            selectors=list(selectors),
            forced=forced,
            up_to_date={uid: own.relations.get(uid) if own else None for uid in self.up_to_date},
            address=own.address if own else None,
            state_id=self.state.invocation_id if self.state else None,
        )

    def left_alone(self, resolved: Resolved, nodes: Iterable[str], parents: Parents) -> list[str]:
        """Those of the DAG's nodes that are still up to date once the run has built its selection."""
        # A prepare that was deferred, or that adopted a job, may have read a later state than the job did.
        same_state = self.state and self.state.invocation_id == resolved.state_id
        if not same_state or resolved.selected is None or resolved.stale is None:
            return []
        children = defaultdict(list)
        for uid, each in parents.items():
            for parent in each:
                children[parent].append(uid)
        # `stale` has the descendants that state_select asks for. A node that is built besides outdates all of its own.
        forced = {uid for uid in set(resolved.selected).difference(resolved.stale) if not uid.startswith("source.")}
        return sorted(
            self.up_to_date.intersection(nodes).difference(resolved.stale, reach(forced, children, UNLIMITED))
        )


def up_to_date(state: RunState, writes: Iterable[Write], parents: Parents) -> set[str]:
    """`writes` are those that the state has not seen."""
    at_relation = {relation: uid for uid, relation in state.relations.items()}
    by_node: dict[str, list[Write]] = defaultdict(list)
    for write in sorted(writes, key=lambda write: write.started_at):
        # Other code or other vars can put one node in another's table.
        for uid in {*write.nodes, *(at_relation[each] for each in write.relations if each in at_relation)}:
            by_node[uid].append(write)

    found = set(state.up_to_date).difference(by_node)
    latest: dict[str, list[tuple[float, str]]] = {}  # the last two writes to end, at or above each node
    for uid in TopologicalSorter(parents).static_order():
        own = by_node.get(uid, [])
        ends = {(write.ended_at or math.inf, write.id) for write in own}
        if not uid.startswith("unit_test."):  # which runs before its model
            ends.update(end for parent in parents.get(uid, ()) for end in latest[parent])
        latest[uid] = sorted(ends)[-2:]
        if own and uid in own[-1].good and all(write.invocation_id == state.invocation_id for write in own):  # noqa: SIM102
            if all(ended_at <= own[-1].started_at for ended_at, other in latest[uid] if other != own[-1].id):
                found.add(uid)
    return found


def digest(manifest: bytes) -> str:
    return hashlib.sha256(manifest).hexdigest()


def manifest_of(manifest: str, unique_ids: Collection[str]) -> dict[str, Any]:
    """A manifest that dbt can defer to, with only these nodes."""
    parts = msgspec.json.decode(manifest, type=dict[str, msgspec.Raw])
    nodes = msgspec.json.decode(parts["nodes"], type=dict[str, msgspec.Raw])
    kept = {
        uid: {key: value for key, value in msgspec.json.decode(nodes[uid]).items() if key in _DEFER_FIELDS}
        for uid in unique_ids
        if uid in nodes
    }
    whole = {key: msgspec.json.decode(parts[key]) for key in ("metadata", "functions") if key in parts}
    return {key: {} for key in parts} | whole | {"nodes": kept}


def narrowed(manifest: dict[str, Any], unique_ids: Iterable[str]) -> str:
    nodes = {uid: manifest["nodes"][uid] for uid in unique_ids if uid in manifest["nodes"]}
    return msgspec.json.encode(manifest | {"nodes": nodes}).decode()
