"""Answers `dbt ls` from a manifest: graph operators, set operations, and the tests that come along with a node."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from cosmos_k8s.errors import SelectionError, suggest
from cosmos_k8s.graph.criteria import UNLIMITED, Combination, Criteria, Term, YamlSelectors, parse_arguments
from cosmos_k8s.graph.methods import Matcher
from cosmos_k8s.graph.nodes import Graph
from cosmos_k8s.settings.config import DbtResourceType, TestIndirectSelection

log = logging.getLogger(__name__)

# Graph operators pass through these, but `dbt ls` does not list them.
_UNLISTED = frozenset({DbtResourceType.ANALYSIS, DbtResourceType.OPERATION})


def select_nodes(
    graph: Graph,
    select: Sequence[str] = (),
    exclude: Sequence[str] = (),
    selector: str | None = None,
    indirect_selection: TestIndirectSelection = TestIndirectSelection.EAGER,
) -> frozenset[str]:
    """Return the unique ids that `dbt ls` lists for these arguments. An empty result is an error."""
    indirect = TestIndirectSelection(indirect_selection)
    selectors = YamlSelectors(graph.selectors, indirect)
    if selector and (select or exclude):
        raise SelectionError(
            f"dbt would ignore select and exclude beside the selector {selector!r}. Drop them, or move them into it."
        )
    if not (select or exclude):
        selector = selector or selectors.default

    search = _Search(graph, selectors)
    if selector:
        found = search.named(selector)
    else:
        found = frozenset(search.evaluate(parse_arguments(select, indirect))[0] if select else graph.nodes)
    unmatched = search.explain_unmatched()
    listed = search.listed(found - search.evaluate(parse_arguments(exclude, indirect))[0])
    if not listed:
        asked = {"select": list(select), "exclude": list(exclude), "selector": selector}
        described = ", ".join(f"{key}={value!r}" for key, value in asked.items() if value)
        problem = f"The selection ({described}) matches nothing in" if described else "There are no enabled nodes in"
        raise SelectionError(f"{problem} the project {graph.project_name}. {unmatched or 'Compare with `dbt ls`.'}")
    if not selector and (unmatched := search.explain_unmatched()):
        log.warning("%s", unmatched)
    return listed


class _Search:
    def __init__(self, graph: Graph, selectors: YamlSelectors) -> None:
        self._selectors = selectors
        self._named: dict[str, frozenset[str] | None] = {}  # None while it is being worked out
        self._nodes = graph.nodes
        self._matcher = Matcher(graph)
        self._unmatched: list[Term] = []

    def evaluate(self, criteria: Criteria) -> tuple[set[str], set[str]]:
        """Return the selected nodes, and the tests that have only some of their parents among them."""
        return self._term(criteria) if isinstance(criteria, Term) else self._combination(criteria)

    def named(self, selector: str) -> frozenset[str]:
        """Return what a YAML selector lists."""
        if selector not in self._named:
            self._named[selector] = None
            self._named[selector] = self.listed(self.evaluate(self._selectors.parse(selector))[0])
        if (found := self._named[selector]) is None:
            raise SelectionError(f"The selector {selector!r} refers to itself; break the circle in selectors.yml.")
        return found

    def listed(self, nodes: Iterable[str]) -> frozenset[str]:
        return frozenset(node for node in nodes if self._nodes[node].resource_type not in _UNLISTED)

    def explain_unmatched(self) -> str:
        """Name the first few terms that matched no node, each with the nearest name that would."""
        sentences = []
        for term in self._unmatched[:3]:
            if term.method == "tag":
                known = {tag for node in self._nodes.values() for tag in node.tags}
            else:
                known = {node.dbt_name for node in self._nodes.values() if term.method == "fqn" and not node.is_test}
            sentences.append(f"No enabled node matches {term.text!r}.{suggest(str(term.value), known)}")
        return " ".join(sentences)

    def _term(self, term: Term) -> tuple[set[str], set[str]]:
        if inherits := term.method == "selector":
            matched = set[str]().union(*map(self.named, self._selectors.matching(str(term.value))))
        else:
            matched = self._matcher.find(term.method, term.value)
        if not matched:
            self._unmatched.append(term)
        selected = reach(matched, self._parents, term.up) | reach(matched, self._children, term.down)
        if term.at:
            selected |= self._with_ancestors(reach(matched, self._children, UNLIMITED))
        if inherits or term.indirect is TestIndirectSelection.EMPTY:  # a selector has chosen its own tests
            return selected, set()

        tests = {child for node in selected for child in self._children.get(node, ()) if self._nodes[child].is_test}
        if term.indirect is TestIndirectSelection.EAGER:
            return selected | tests, set()
        if term.indirect is TestIndirectSelection.BUILDABLE:
            complete = self._covered(tests, self._with_ancestors(selected) | self._sources)
        else:
            complete = self._covered(tests, selected)
        return selected | complete, tests - complete

    def _combination(self, combination: Combination) -> tuple[set[str], set[str]]:
        if not combination.parts:
            return set(), set()
        results = [self.evaluate(part) for part in combination.parts]
        combine = getattr(set, combination.operation)
        selected = combine(*(chosen for chosen, _ in results))
        pending = combine(*(chosen | waiting for chosen, waiting in results)) - selected
        if pending and combination.indirect is TestIndirectSelection.CAUTIOUS:
            selected |= self._covered(pending, selected)
        elif pending and combination.indirect is TestIndirectSelection.BUILDABLE:
            selected |= self._covered(pending, self._with_ancestors(selected))
        return selected, pending

    def _covered(self, tests: Iterable[str], available: set[str]) -> set[str]:
        return {test for test in tests if available.issuperset(self._nodes[test].depends_on)}

    def _with_ancestors(self, nodes: set[str]) -> set[str]:
        return reach(nodes, self._parents, UNLIMITED)

    @cached_property
    def _sources(self) -> set[str]:
        return {node.unique_id for node in self._nodes.values() if node.resource_type is DbtResourceType.SOURCE}

    @cached_property
    def _parents(self) -> dict[str, list[str]]:
        nodes = self._nodes
        return {key: [parent for parent in node.depends_on if parent in nodes] for key, node in nodes.items()}

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        children = defaultdict(list)
        for unique_id, parents in self._parents.items():
            for parent in parents:
                children[parent].append(unique_id)
        return children


def reach(start: set[str], edges: Mapping[str, list[str]], depth: int) -> set[str]:
    """Return `start` and everything within `depth` edges of it."""
    reached, edge = set(start), start
    while edge and depth > 0:
        edge = {following for node in edge for following in edges.get(node, ())} - reached
        reached |= edge
        depth -= 1
    return reached
