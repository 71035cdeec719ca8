"""What descends from what, across the whole project, whether it is selected or not.

A set of nodes is an int with one bit per node. Parents have higher bits than their children, so a set's highest bit
is a node with no ancestor in that set. This is what keeps the questions below cheap in deep and dense graphs.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from cosmos_k8s.errors import ManifestError
from cosmos_k8s.graph.nodes import DbtNode, Graph
from cosmos_k8s.settings.config import DbtResourceType


class Lineage:
    """dbt's edges between all nodes but tests, plus one from each seed to the sources that name its table."""

    def __init__(self, graph: Graph) -> None:
        nodes = {unique_id: node for unique_id, node in graph.nodes.items() if not node.is_test}
        seeds = defaultdict(list)
        for node in nodes.values():
            if node.resource_type is DbtResourceType.SEED:
                seeds[_table(node)].append(node.unique_id)
        self.parents: dict[str, list[str]] = {}
        children: dict[str, list[str]] = {unique_id: [] for unique_id in nodes}
        for unique_id, node in nodes.items():
            parents = seeds.get(_table(node), []) if node.resource_type is DbtResourceType.SOURCE else node.depends_on
            self.parents[unique_id] = [parent for parent in dict.fromkeys(parents) if parent in nodes]
            for parent in self.parents[unique_id]:
                children[parent].append(unique_id)
        self.order = _parents_first(self.parents, children)
        self._children = children
        self._by_bit = self.order[::-1]
        self._bit = {unique_id: bit for bit, unique_id in enumerate(self._by_bit)}

    def as_set(self, nodes: Iterable[str]) -> int:
        digits = bytearray(b"0" * (len(self.order) + 1))
        for node in nodes:
            digits[-1 - self._bit[node]] = ord("1")
        return int(digits, 2)

    def last_of(self, nodes: Sequence[str]) -> str | None:
        """Return the node that descends from all the others, if there is one."""
        last = min(nodes, key=self._bit.__getitem__)
        return last if all(node == last or self._below[node] >> self._bit[last] & 1 for node in nodes) else None

    def first_below_all(self, nodes: Iterable[str], among: int) -> list[str]:
        """Return the members of `among` that descend from every one of `nodes`, and not from another such member."""
        for node in nodes:
            among &= self._below[node]
        found = []
        while among:
            found.append(self._by_bit[among.bit_length() - 1])
            among ^= among & self._below[found[-1]] | 1 << among.bit_length() - 1
        return found

    def last_above_any(self, nodes: Iterable[str], among: int) -> list[str]:
        """Return the members of `among` that one of `nodes` descends from, less those that another such does too."""
        above = 0
        for node in nodes:
            above |= self._above[node]
        among &= above
        found = []
        while among:
            lowest = among & -among
            found.append(self._by_bit[lowest.bit_length() - 1])
            among ^= among & self._above[found[-1]] | lowest
        return found

    @cached_property
    def _below(self) -> dict[str, int]:
        return self._closure(self._by_bit, self._children)

    @cached_property
    def _above(self) -> dict[str, int]:
        return self._closure(self.order, self.parents)

    def _closure(self, order: list[str], edges: dict[str, list[str]]) -> dict[str, int]:
        reached: dict[str, int] = {}
        for node in order:
            members = 0
            for other in edges[node]:
                members |= reached[other] | 1 << self._bit[other]
            reached[node] = members
        return reached


def _table(node: DbtNode) -> tuple[str, ...]:
    # Warehouses differ on case. A needless edge costs a moment; a missing one is a race.
    return tuple((part or "").strip('"`').casefold() for part in (node.database, node.schema, node.alias))


def _parents_first(parents: dict[str, list[str]], children: dict[str, list[str]]) -> list[str]:
    waiting = {node: len(above) for node, above in parents.items()}
    order = [node for node, count in waiting.items() if not count]
    for node in order:  # grows as it goes
        for child in children[node]:
            waiting[child] -= 1
            if not waiting[child]:
                order.append(child)
    if len(order) < len(parents):
        # `dbt parse` accepts a cycle. Climbing through nodes that still wait must come round to one.
        node, trail = next(node for node, count in waiting.items() if count), dict[str, int]()
        while node not in trail:
            trail[node] = len(trail)
            node = next(parent for parent in parents[node] if waiting[parent])
        cycle = " -> ".join([*list(trail)[trail[node] :], node])
        raise ManifestError(f"The project has a cycle, in which each node reads the next: {cycle}. Remove one ref().")
    return order
