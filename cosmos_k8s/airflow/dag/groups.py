"""Finds the task group that each planned task goes in, and makes the groups as they are needed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from airflow.sdk import TaskGroup

from cosmos_k8s.graph.plan import Plan, PlannedTask

_Path = tuple[str, ...]


class Groups:
    """The groups below one DAG or DbtTaskGroup.

    Folders that depend on each other get no group, since Airflow deprecates cycles between groups.
    Their tasks go in the group above, under the same ids.
    """

    def __init__(self, root: TaskGroup, plan: Plan, by_folder: bool) -> None:
        self._labels = plan.group_labels
        self._cyclic = _cyclic_groups(plan.tasks) if by_folder else set()
        self.made: dict[_Path, TaskGroup] = {(): root}

    def outermost(self, task: PlannedTask) -> str:
        """Return the id of the root's child that is the task, or holds it."""
        return task.groups[0] if task.groups and task.groups[:1] not in self._cyclic else task.id

    def place(self, task: PlannedTask) -> tuple[TaskGroup, str]:
        """Return a task's group, and its id within that group."""
        if task.groups in self.made:
            return self.made[task.groups], task.name
        group = self.made[()]
        for depth, name in enumerate(task.groups):
            path = task.groups[: depth + 1]
            if path in self._cyclic:
                return group, ".".join((*task.groups[depth:], task.name))
            if path not in self.made:
                label = self._labels.get(".".join(path), "")
                self.made[path] = TaskGroup(name, group_display_name=label, parent_group=group, dag=group.dag)
            group = self.made[path]
        return group, task.name


def _cyclic_groups(tasks: Iterable[PlannedTask]) -> set[_Path]:
    """Return the paths that lie on a cycle when each group counts as one node among its siblings."""
    paths: dict[str, _Path] = {}
    parents: dict[_Path, set[_Path]] = defaultdict(set)
    children: dict[_Path, set[_Path]] = defaultdict(set)
    for task in tasks:
        path = paths[task.id] = (*task.groups, task.name)
        for other in map(paths.__getitem__, task.upstream):
            depth = next(i for i, (a, b) in enumerate(zip(path, other, strict=False), start=1) if a != b)
            parents[path[:depth]].add(other[:depth])
            children[other[:depth]].add(path[:depth])

    # Kosaraju's algorithm: each walk of the second pass collects one strongly connected component.
    seen: set[_Path] = set()
    order = [path for start in list(children) for path in _walk(start, children, seen)]
    seen.clear()
    components = [_walk(start, parents, seen) for start in reversed(order)]
    return {path for component in components if len(component) > 1 for path in component}


def _walk(start: _Path, edges: Mapping[_Path, set[_Path]], seen: set[_Path]) -> list[_Path]:
    """Return the unseen paths that `start` reaches, each after everything found through it."""
    finished, stack = [], [(start, False)]
    while stack:
        path, leaving = stack.pop()
        if leaving:
            finished.append(path)
        elif path not in seen:
            seen.add(path)
            stack += [(path, True), *((following, False) for following in edges.get(path, ()))]
    return finished
