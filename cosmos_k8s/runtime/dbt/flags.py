"""Reads a dbt option as dbt will: from the command's flags, or else from the environment."""

import os
from collections.abc import Iterable, Iterator

from cosmos_k8s.protocol.requests import Invocation

_BUILT = frozenset({"model", "seed", "snapshot", "function", "test", "unit_test", "exposure", "saved_query"})
_KNOWN = _BUILT | {"source", "metric", "semantic_model", "analysis", "all", "default"}
_RUN_BY = {"run": {"model"}, "seed": {"seed"}, "snapshot": {"snapshot"}, "source": {"source"}, "run-operation": set()}


def given(invocation: Invocation, *names: str) -> Iterator[str]:
    """Yield these flags with their values."""
    for flags in (invocation.global_flags, invocation.command_flags):
        wanted = False
        for word in flags:
            parts = word.split("=", 1) if word.startswith("--") else [word]
            wanted = parts[0] in names if word.startswith("-") else wanted
            yield from parts if wanted else ()


def value(invocation: Invocation, variable: str, *names: str) -> str:
    """A switch that is given has the value "true"."""
    if words := list(given(invocation, *names)):
        return " ".join(word for word in words if word not in names) or "true"
    return os.environ.get(f"DBT_ENGINE_{variable}") or os.environ.get(f"DBT_{variable}", "")


def resource_types(invocation: Invocation, command: str = "build") -> set[str]:
    """Return the types of node that the command runs. Each is also the first part of a unique id."""
    if command in _RUN_BY:
        return _RUN_BY[command]
    included, excluded = (
        set(value(invocation, variable, flag, f"{flag}s").lower().split())
        for variable, flag in (
            ("RESOURCE_TYPES", "--resource-type"),
            ("EXCLUDE_RESOURCE_TYPES", "--exclude-resource-type"),
        )
    )
    if unknown := (included | excluded) - _KNOWN:
        raise ValueError(f"dbt has no resource type {min(unknown)!r}; it builds {', '.join(sorted(_BUILT))}.")
    types = set(_BUILT if not included or included & {"all", "default"} else _BUILT & included) - excluded
    if command == "test":
        return types & {"test", "unit_test"}
    return types if "model" in types else types - {"unit_test"}  # dbt builds one only together with its model


def of_types(unique_ids: Iterable[str], types: set[str]) -> set[str]:
    return {uid for uid in unique_ids if uid.partition(".")[0] in types}
