"""dbt's selection methods (`tag:`, `path:`, `config.x:`...), answered from the manifest alone."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeVar

from cosmos_k8s.errors import SelectionError, suggest
from cosmos_k8s.graph.criteria import Combination, Criteria, parse_arguments
from cosmos_k8s.graph.nodes import DbtNode, Graph
from cosmos_k8s.graph.paths import ProjectFiles
from cosmos_k8s.settings.config import DbtResourceType as Kind
from cosmos_k8s.settings.config import TestIndirectSelection

_Predicate = Callable[[DbtNode], object]
_T = TypeVar("_T")

_NEED_STATE = {
    "state": ("modified", "new", "old", "unmodified"),
    "result": ("error", "fail", "warn", "skipped", "success", "pass", "no-op"),
    "source_status": ("fresher",),
}
_BY_NAME = ("source", "exposure", "metric", "semantic_model", "saved_query", "unit_test")
_BY_ATTRIBUTE = ("tag", "group", "access", "file", "package", "resource_type", "test_name", "test_type", "version")
_METHODS = ("fqn", "path", "config", "selector", *_BY_ATTRIBUTE, *_BY_NAME)
# What the manifest files under "nodes". Several methods look nowhere else.
_COMPILED = frozenset({Kind.MODEL, Kind.SEED, Kind.SNAPSHOT, Kind.TEST, Kind.ANALYSIS, Kind.OPERATION})
_WILDCARD = re.compile(r"[*?\[\]]")

_TEST_TYPES: dict[str, _Predicate] = {
    "data": lambda node: node.resource_type is Kind.TEST,
    "generic": lambda node: node.generic_test_name,
    "schema": lambda node: node.generic_test_name,
    "singular": lambda node: node.resource_type is Kind.TEST and not node.generic_test_name,
    "unit": lambda node: node.resource_type is Kind.UNIT_TEST,
}
_VERSIONS: dict[str, _Predicate] = {
    "latest": lambda node: node.version is not None and node.version == node.latest_version,
    "prerelease": lambda node: _is_older(node.latest_version, node.version),
    "old": lambda node: _is_older(node.version, node.latest_version),
    "none": lambda node: node.version is None,
}


class Matcher:
    """Finds the nodes that one method and value name, before any graph operator."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def find(self, method: str, value: Any) -> set[str]:
        method, *keys = method.split(".")
        nodes: Iterable[DbtNode] = self._graph.nodes.values()
        if method == "config":
            return {node.unique_id for node in nodes if _has_config(node, keys, value)}
        text = str(value)
        if method == "path":
            return self._files.find(text)
        if method == "fqn" and not _WILDCARD.search(text):
            parts = text.split(".")
            nodes = (*self._by_word.get(parts[-1], ()), *self._by_word.get("_".join(parts[-2:]), ()))
        matches = self._predicate(method, text)
        return {node.unique_id for node in nodes if matches(node)}

    def _predicate(self, method: str, value: str) -> _Predicate:
        def like(text: str | None) -> bool:
            return text is not None and fnmatchcase(text, value)

        match method:
            case "fqn":
                return _fqn_predicate(value, _globs_bare_names(self._graph.dbt_version))
            case "tag":
                return lambda node: any(map(like, node.tags))
            case "group":
                groupable = _COMPILED | {Kind.METRIC}
                return lambda node: node.resource_type in groupable and like(node.config.get("group") or None)
            case "access":
                return lambda node: node.resource_type is Kind.MODEL and node.access == value
            case "file":
                return lambda node: like(node.file_path.name) or like(node.file_path.stem)
            case "package" if value == "this":
                return lambda node: node.package_name == self._graph.project_name
            case "package":
                return lambda node: like(node.package_name)
            case "resource_type":
                kind = _choose(method, value, {kind.value: kind for kind in Kind})
                return lambda node: node.resource_type is kind
            case "test_name":
                return lambda n: like(n.dbt_name if n.resource_type is Kind.UNIT_TEST else n.generic_test_name)
            case "test_type":
                return _choose(method, value, _TEST_TYPES)
            case "version":
                has_version = _choose(method, value, _VERSIONS)
                return lambda node: node.resource_type is Kind.MODEL and has_version(node)
            case _ if method in _BY_NAME:
                return _name_predicate(Kind(method), value)
            case _ if method in _NEED_STATE:
                raise SelectionError(
                    f"{method}:{value} compares with an earlier dbt run, which a manifest cannot answer, so it cannot "
                    "decide a DAG's tasks. Put it in RenderConfig.state_select, which decides which of them run."
                )
        raise SelectionError(
            f"{method!r} in {method}:{value} is not a selection method.{suggest(method, _METHODS)} "
            f"The methods are: {', '.join(sorted(_METHODS))}."
        )

    @cached_property
    def _files(self) -> ProjectFiles:
        return ProjectFiles(self._graph)

    @cached_property
    def _by_word(self) -> dict[str, list[DbtNode]]:
        """Nodes by each word that could end a name for them, so that a list of 1,000 names is not 1,000 scans."""
        index = defaultdict(list)
        for node in self._graph.nodes.values():
            for word in ".".join(node.fqn).split("."):
                index[word].append(node)
            if node.version is not None:
                index["_".join(node.fqn[-2:])].append(node)
        return index


def check_state_selectors(selectors: Iterable[str]) -> None:
    """Refuse now what dbt would refuse only in the second run, the first to have a state."""

    def check(criteria: Criteria) -> None:
        if isinstance(criteria, Combination):
            for part in criteria.parts:
                check(part)
        elif (method := criteria.method.partition(".")[0]) in _NEED_STATE:
            _choose(method, criteria.value.partition(".")[0], dict.fromkeys(_NEED_STATE[method]))
        elif method not in _METHODS:
            hint = suggest(method, (*_NEED_STATE, *_METHODS))
            raise SelectionError(f"{method!r} in state_select's {criteria.text} is not a selection method.{hint}")

    check(parse_arguments(selectors, TestIndirectSelection.EAGER))


def _choose(method: str, value: str, choices: dict[str, _T]) -> _T:
    if value not in choices:
        raise SelectionError(f"{method}:{value} is not valid.{suggest(value, choices)} Use: {', '.join(choices)}.")
    return choices[value]


def _globs_bare_names(dbt_version: str) -> bool:
    """Whether `stg_*` finds models in subfolders. It does from dbt 1.11.16 and 1.12.6."""
    version = tuple(map(int, re.findall(r"\d+", dbt_version)[:3]))
    return (1, 11, 16) <= version < (1, 12) or version >= (1, 12, 6)


def _fqn_predicate(value: str, globs_bare_names: bool) -> _Predicate:
    """Match a node's name, or the start of its dotted path, with or without the package."""
    parts = value.split(".")
    literal = next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    prefix, pattern = parts[:literal], ".".join(parts[literal:])

    def matches(fqn: tuple[str, ...], versioned: bool) -> bool:
        name = fqn[-2] if versioned else fqn[-1]
        if name == value or (versioned and "_".join(fqn[-2:]) == "_".join(parts[-2:])):
            return True
        words = ".".join(fqn).split(".")
        if len(words) < len(parts) or words[:literal] != prefix:
            return False
        if not pattern or fnmatchcase(".".join(words[literal:]), pattern):
            return True
        return globs_bare_names and len(parts) == 1 and fnmatchcase(name, value)

    def predicate(node: DbtNode) -> bool:
        versioned = node.resource_type is Kind.MODEL and node.version is not None
        return node.resource_type is not Kind.SOURCE and (
            matches(node.fqn, versioned) or matches(node.fqn[1:], versioned)
        )

    return predicate


def _name_predicate(kind: Kind, value: str) -> _Predicate:
    is_source = kind is Kind.SOURCE
    patterns = value.split(".")
    if len(patterns) > (3 if is_source else 2):
        form = "source, source.table or package.source.table" if is_source else "name or package.name"
        raise SelectionError(f"{kind}:{value} has too many dots; write {form}.")
    if is_source and len(patterns) == 1:
        patterns.append("*")

    def predicate(node: DbtNode) -> bool:
        if node.resource_type is not kind:
            return False
        names = [node.package_name, *([node.source_name or ""] if is_source else []), node.dbt_name]
        return all(map(fnmatchcase, names[-len(patterns) :], patterns))

    return predicate


def _has_config(node: DbtNode, keys: list[str], wanted: Any) -> bool:
    if node.resource_type not in _COMPILED and node.resource_type is not Kind.SOURCE:
        return False
    found: Any = node.config
    for key in keys:
        if not isinstance(found, dict) or key not in found:
            return False
        found = found[key]
    if keys == ["severity"]:
        return str(found).upper() == str(wanted).upper()
    flag = {"true": True, "false": False}.get(str(wanted).lower())
    if isinstance(found, list):
        return wanted in found or (flag is not None and flag in found)
    return bool(found == wanted) or (flag is not None and found is flag)


def _is_older(version: str | float | None, other: str | float | None) -> bool:
    if not version or not other:
        return False
    try:
        return float(version) < float(other)
    except ValueError:
        return str(version) < str(other)
