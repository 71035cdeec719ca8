"""The plan: which tasks a DAG has, which nodes each one runs, and what each waits for."""

from dataclasses import dataclass, field
from functools import cached_property

from cosmos_k8s.errors import SelectionError, suggest
from cosmos_k8s.graph.memory import collector_paused
from cosmos_k8s.graph.names import Namer, is_pair, verb
from cosmos_k8s.graph.nodes import DbtNode, Graph
from cosmos_k8s.graph.selection import select_nodes
from cosmos_k8s.graph.steps import Step, arrange
from cosmos_k8s.settings.config import RenderConfig, TestIndirectSelection


@dataclass(frozen=True, slots=True)
class PlannedTask:
    """One Airflow task. It checks the freshness of the sources in `nodes`, then builds exactly the others.

    With no nodes it runs nothing: an ephemeral model, a source without freshness, or a node left to a converter.
    """

    id: str  # `groups` and `name`, joined by dots
    groups: tuple[str, ...]
    name: str
    display_name: str | None  # None where the id says it all
    nodes: tuple[str, ...]
    node: DbtNode | None = field(repr=False)  # what the task is named after; None for the tests of AFTER_ALL
    upstream: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """The tasks of one DAG or task group. Each comes after everything in its `upstream`."""

    graph: Graph
    selected: frozenset[str] = field(repr=False)  # what `dbt ls` lists
    tasks: tuple[PlannedTask, ...] = field(repr=False)
    group_labels: dict[str, str] = field(default_factory=dict, repr=False)  # real names of groups whose id differs

    def __deepcopy__(self, memo: object) -> "Plan":
        return self

    @cached_property
    def tasks_by_node(self) -> dict[str, tuple[PlannedTask, ...]]:
        """Each node's tasks, in order. Under AFTER_EACH a tested node has two: its own, then its tests'."""
        found: dict[str, tuple[PlannedTask, ...]] = {}
        for task in self.tasks:
            for unique_id in dict.fromkeys((task.node.unique_id, *task.nodes) if task.node else task.nodes):
                found[unique_id] = (*found.get(unique_id, ()), task)
        return found

    def tasks_for(self, node: str) -> tuple[PlannedTask, ...]:
        """Return the tasks of a node, given its unique id or a name that only it has (`orders`, `customers.v2`)."""
        if node in self.tasks_by_node:
            return self.tasks_by_node[node]
        matches = self._ids_by_name.get(node, [])
        if len(matches) > 1:
            raise SelectionError(f"{node!r} could be {' or '.join(sorted(matches))}; give the unique id.")
        if not matches:
            if node in self.graph.nodes:
                raise SelectionError(f"{node} has no task in this DAG; check select and exclude.")
            known = self.tasks_by_node if node.count(".") > 1 else self._ids_by_name
            raise SelectionError(f"No task in this DAG belongs to a node called {node!r}.{suggest(node, known)}")
        return self.tasks_by_node[matches[0]]

    def task_for(self, node: str) -> PlannedTask:
        """Return the task that runs a node. It takes the same names as `tasks_for`."""
        return self.tasks_for(node)[0]

    @cached_property
    def _ids_by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for unique_id in self.tasks_by_node:
            node = self.graph.nodes[unique_id]
            for name in {node.resource_name, node.name, node.dbt_name if node.is_test else node.name}:
                found.setdefault(name, []).append(unique_id)
        return found


@collector_paused()
def build_plan(
    graph: Graph,
    render: RenderConfig,
    indirect_selection: TestIndirectSelection = TestIndirectSelection.EAGER,
    project_name: str | None = None,
) -> Plan:
    """Plan the tasks for a selection. `project_name` replaces the manifest's in the id of AFTER_ALL's task."""
    selected = select_nodes(graph, render.select, render.exclude, render.selector, indirect_selection)
    steps = arrange(graph, selected, render)
    if not any(s.work or s.tests or (s.node and s.node.resource_type in render.node_converters) for s in steps):
        raise SelectionError(
            f"The selection holds nothing to run, only {', '.join(sorted(selected)[:5])}"
            f"{' and more' if len(selected) > 5 else ''}. Ephemeral and blank models never run, sources need "
            "freshness and a source_rendering_behavior, and tests need a test_behavior other than NONE."
        )
    namer = Namer(render, graph.project_name, project_name or graph.project_name)
    names = namer.name_all(steps)
    tasks: list[PlannedTask] = []
    first: dict[Step, str] = {}
    last: dict[Step, str] = {}

    def add(groups: tuple[str, ...], name: str, label: str | None, nodes: tuple[str, ...], upstream: set[str]) -> str:
        task_id = ".".join((*groups, name))
        tasks.append(PlannedTask(task_id, groups, name, label, nodes, step.node, tuple(sorted(upstream))))
        return task_id

    for step in steps:
        name, work = names[step], step.work or ()
        upstream = {last[earlier] for earlier in step.after} | {first[earlier] for earlier in step.after_work}
        if step.node and is_pair(step, render):
            groups = (*name.folders, name.name)
            if name.display_name:
                namer.group_labels[".".join(groups)] = name.display_name
            first[step] = add(groups, verb(step.node), None, work, upstream)
            last[step] = add(groups, "test", None, step.tests, {first[step]})
        else:
            first[step] = last[step] = add(name.folders, name.name, name.display_name, work + step.tests, upstream)
    return Plan(graph, selected, tuple(tasks), namer.group_labels)
