"""Task and group ids: astronomer-cosmos's wherever those are valid and distinct, and a stable variation elsewhere."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cosmos_k8s.errors import ConfigError
from cosmos_k8s.graph.nodes import DbtNode
from cosmos_k8s.graph.steps import Step
from cosmos_k8s.settings.config import DbtResourceType as Kind
from cosmos_k8s.settings.config import RenderConfig, TestBehavior

RESERVED_IDS = frozenset({"prepare", "finish", "done"})

# Airflow allows 250 characters. The rest is for `.snapshot` and the prefix of a DbtTaskGroup.
_MAX_ID = 200
_MAX_FOLDERS = 150
_INVALID = re.compile(r"[^\w-]")
_VALID_TASK_ID = re.compile(r"[\w.-]+")
_BUILD_SUFFIXED = frozenset({Kind.MODEL, Kind.SEED, Kind.SNAPSHOT, Kind.FUNCTION})


@dataclass(frozen=True, slots=True)
class Name:
    """Where a step goes, and what its task is called, or its group if it has two tasks."""

    folders: tuple[str, ...]
    name: str
    display_name: str | None


def is_pair(step: Step, render: RenderConfig) -> bool:
    """Whether the step is a group of two tasks: the node's, then `test`. A converter's task cannot run tests."""
    if step.node is None or step.work is None or not step.tests:
        return False
    return render.test_behavior is TestBehavior.AFTER_EACH or step.node.resource_type in render.node_converters


def verb(node: DbtNode) -> str:
    return "run" if node.resource_type is Kind.MODEL else node.resource_type.value


class Namer:
    """Names the steps of one plan. Airflow keeps task ids and group ids in one namespace, and so does this."""

    def __init__(self, render: RenderConfig, root_package: str, project_name: str) -> None:
        self._render, self._root_package, self._project_name = render, root_package, project_name
        self._taken = set(RESERVED_IDS)
        self._folders: dict[str, tuple[str, ...]] = {"": ()}
        self.group_labels: dict[str, str] = {}

    def name_all(self, steps: Sequence[Step]) -> dict[Step, Name]:
        # Every id that can be had as it stands is handed out before any is varied, so a variation displaces nothing.
        wanted = {step: self._wanted(step) for step in sorted(steps, key=self._precedence)}
        losers = [step for step, name in wanted.items() if not self._claim(name.folders, name.name)]
        for step in losers:
            name, node = wanted[step], step.node
            package, key = (node.package_name, node.unique_id) if node else (self._root_package, "")
            varied = self._vary(name.folders, f"{_INVALID.sub('_', package)}_{name.name}", key)
            own_label = self._render.normalize_task_display_name and name.display_name
            wanted[step] = Name(name.folders, varied, own_label or f"{name.display_name or name.name} ({package})")
        return wanted

    def _precedence(self, step: Step) -> tuple[bool, bool, str]:
        node = step.node
        return (True, node.package_name != self._root_package, node.unique_id) if node else (False, False, "")

    def _wanted(self, step: Step) -> Name:
        node, render = step.node, self._render
        label = self._cosmos_id(step)
        folders = self._folders_of(node) if node and render.group_nodes_by_folder else ()
        name, display_name = _INVALID.sub("_", label), None
        if node and step.work is not None and not is_pair(step, render):  # as in astronomer-cosmos
            if render.normalize_task_id:
                name = _call(render.normalize_task_id, "normalize_task_id", node)
                if not _VALID_TASK_ID.fullmatch(name):
                    raise ConfigError(
                        f"normalize_task_id returned {name!r} for {node.unique_id}; "
                        "a task id may hold only letters, digits, dashes, dots and underscores."
                    )
            if render.normalize_task_display_name:
                display_name = _call(render.normalize_task_display_name, "normalize_task_display_name", node)
        name = _shorten(name, _room(folders))
        return Name(folders, name, display_name or (label if name != label else None))

    def _cosmos_id(self, step: Step) -> str:
        node = step.node
        if node is None:
            return f"{self._project_name}_test"
        if step.work is None:
            return f"{node.dbt_name.replace('.', '_') if node.is_test else node.name}_test"
        if is_pair(step, self._render):
            return node.name
        if self._render.test_behavior is TestBehavior.BUILD and node.resource_type in _BUILD_SUFFIXED:
            return f"{node.name}_{node.resource_type.value}_build"
        return f"{node.name}_{verb(node)}"

    def _folders_of(self, node: DbtNode) -> tuple[str, ...]:
        """Return the groups for a node's folder, claiming their ids the first time."""
        directory = node.original_file_path.rpartition("/")[0]
        if directory not in self._folders:
            path, groups = "", tuple[str, ...]()
            for folder in directory.split("/"):
                path += f"/{folder}" if path else folder
                if path not in self._folders:
                    self._folders[path] = self._new_group(groups, folder, path)
                groups = self._folders[path]
            self._folders[directory] = groups
        return self._folders[directory]

    def _new_group(self, parents: tuple[str, ...], folder: str, path: str) -> tuple[str, ...]:
        if not folder.strip(".") or len(path) > _MAX_FOLDERS:
            return parents
        name = _INVALID.sub("_", folder)
        if name != folder or not self._claim(parents, name):
            name = self._vary(parents, name, path)
            self.group_labels[".".join((*parents, name))] = folder
        return (*parents, name)

    def _claim(self, folders: tuple[str, ...], name: str) -> bool:
        full = ".".join((*folders, name))
        if full in self._taken:
            return False
        self._taken.add(full)
        return True

    def _vary(self, folders: tuple[str, ...], name: str, key: str) -> str:
        while not self._claim(folders, short := _shorten(name, _room(folders))):
            name += f"_{_digest(key)}"
        return short


def _call(function: Callable[[DbtNode], object], setting: str, node: DbtNode) -> str:
    text = function(node)
    if not isinstance(text, str) or not text:
        raise ConfigError(f"{setting} returned {text!r} for {node.unique_id}; it must return text.")
    return text


def _room(folders: tuple[str, ...]) -> int:
    return max(_MAX_ID - sum(map(len, folders)) - len(folders), 20)


def _shorten(name: str, limit: int) -> str:
    return name if len(name) <= limit else f"{name[: limit - 9]}_{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
