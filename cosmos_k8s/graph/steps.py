"""Divides the selected nodes into steps, and orders the steps. A step becomes one task, or a group of two."""

from collections import defaultdict
from dataclasses import dataclass, field

from cosmos_k8s.graph.lineage import Lineage
from cosmos_k8s.graph.nodes import DbtNode, Graph
from cosmos_k8s.settings.config import DbtResourceType as Kind
from cosmos_k8s.settings.config import RenderConfig, SourceRenderingBehavior, TestBehavior

_BUILT = frozenset({Kind.MODEL, Kind.SEED, Kind.SNAPSHOT, Kind.FUNCTION})


@dataclass(eq=False, slots=True)
class Step:
    """The work on one node. `work` is None where the node itself gets no task, and only `tests` run."""

    node: DbtNode | None  # None for the tests of AFTER_ALL
    work: tuple[str, ...] | None
    tests: tuple[str, ...]
    after: list["Step"] = field(default_factory=list)  # these must have ended, tests and all
    after_work: list["Step"] = field(default_factory=list)  # these need only have built their node


def arrange(graph: Graph, selected: frozenset[str], render: RenderConfig) -> list[Step]:
    """Return the steps, each after those it waits for."""
    lineage = Lineage(graph)
    chosen = [node for unique_id, node in graph.nodes.items() if unique_id in selected and not node.is_blank]
    hosted: dict[str, list[DbtNode]] = defaultdict(list)
    alone: list[tuple[DbtNode, list[str]]] = []
    for test in chosen:
        if test.is_test and render.test_behavior is not TestBehavior.NONE:
            # A unit test's first dependency is its model.
            depends_on = test.depends_on[:1] if test.resource_type is Kind.UNIT_TEST else test.depends_on
            parents = [parent for parent in depends_on if parent in lineage.parents]
            if host := parents and lineage.last_of(parents):
                hosted[host].append(test)
            else:
                alone.append((test, parents))

    drawn = _drawn(graph, chosen, render)
    deferred = render.test_behavior is TestBehavior.AFTER_ALL
    last_tests = [test.unique_id for test, _ in alone] if deferred else []
    steps: dict[str, Step] = {}
    for unique_id in lineage.order:
        node, tests = graph.nodes[unique_id], hosted.get(unique_id, ())
        work = _work(node, render) if unique_id in drawn else None
        gated = work is not None and node.resource_type not in render.node_converters
        gates = tuple(test.unique_id for test in tests if test.resource_type is Kind.UNIT_TEST and gated)
        checks = tuple(test.unique_id for test in tests if test.unique_id not in gates)
        if deferred:
            last_tests += checks
            checks = ()
        if work is not None or checks:
            steps[unique_id] = Step(node, None if work is None else work + gates, checks)

    ordered = _connect(steps, [] if deferred else alone, lineage)
    if last_tests:
        awaited = {earlier for step in ordered for earlier in step.after}
        ordered.append(Step(None, None, tuple(sorted(last_tests)), [step for step in ordered if step not in awaited]))
    return ordered


def _work(node: DbtNode, render: RenderConfig) -> tuple[str, ...]:
    runs = node.has_freshness or (node.resource_type in _BUILT and not node.is_ephemeral)
    return (node.unique_id,) if runs and node.resource_type not in render.node_converters else ()


def _drawn(graph: Graph, chosen: list[DbtNode], render: RenderConfig) -> set[str]:
    """Return the nodes that get a task for themselves, whatever their tests."""
    kinds = _BUILT | (render.node_converters.keys() - {Kind.SOURCE, Kind.TEST, Kind.UNIT_TEST})
    drawn = {node.unique_id for node in chosen if node.resource_type in kinds}
    if render.source_rendering_behavior is SourceRenderingBehavior.NONE:
        return drawn
    sources = {node.unique_id for node in chosen if node.resource_type is Kind.SOURCE}
    if render.source_rendering_behavior is SourceRenderingBehavior.WITH_TESTS_OR_FRESHNESS:
        tested = {parent for node in chosen if node.is_test for parent in node.depends_on}
        sources = {source for source in sources if source in tested or graph.nodes[source].has_freshness}
    if render.source_pruning:
        sources &= _read_by(graph, chosen)
    return drawn | sources


def _read_by(graph: Graph, readers: list[DbtNode]) -> set[str]:
    """Return what these nodes' queries read. An ephemeral model's query is part of its readers'."""
    read, stack = set[str](), list(readers)
    while stack:
        for parent in stack.pop().depends_on:
            if parent not in read and parent in graph.nodes:
                read.add(parent)
                if graph.nodes[parent].is_ephemeral:
                    stack.append(graph.nodes[parent])
    return read


def _connect(steps: dict[str, Step], alone: list[tuple[DbtNode, list[str]]], lineage: Lineage) -> list[Step]:
    """Add the edges, and a step for each test that no parent hosts."""
    present = lineage.as_set(steps)

    def bridge(parents: list[str]) -> list[Step]:
        """The nearest steps above those of `parents` that have none."""
        absent = [parent for parent in parents if parent not in steps and lineage.parents[parent]]
        return [steps[above] for above in lineage.last_above_any(absent, present)] if absent else []

    for unique_id, step in steps.items():
        parents = lineage.parents[unique_id]
        step.after = [steps[parent] for parent in parents if parent in steps] + bridge(parents)

    position = {unique_id: index for index, unique_id in enumerate(lineage.order)}
    placed = [(position[unique_id], step) for unique_id, step in steps.items()]
    for test, parents in alone:
        step = Step(test, None, (test.unique_id,), bridge(parents), [steps[p] for p in parents if p in steps])
        # As in dbt, it holds back only what descends from all its parents.
        for blocked in lineage.first_below_all(parents, present) if parents else ():
            steps[blocked].after.append(step)
        placed.append((max((position[parent] for parent in parents), default=-1), step))
    return [step for _, step in sorted(placed, key=lambda pair: pair[0])]  # stable, so a test follows its last parent
