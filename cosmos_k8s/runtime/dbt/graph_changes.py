"""What macros have done to `graph`, as changes that another task can make to its own.

Tasks that ran side by side each give their own, so an addition to a dict, list or set stays an addition.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from cosmos_k8s.runtime.dbt.values import contents

Change = tuple[str, list[Any], Any]  # set, add or delete; the keys that lead to the place; the value
_CONTAINERS = (dict, list, set)


def snapshot(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Copy what a macro can change in place. Other threads may be doing so meanwhile."""
    value = contents(value)
    if not isinstance(value, _CONTAINERS) or id(value) in within:
        return value
    within = (*within, id(value))
    if isinstance(value, dict):
        return {key: snapshot(item, within) for key, item in list(value.items())}
    return set(value) if isinstance(value, set) else [snapshot(item, within) for item in value]


def between(before: Any, after: Any, path: list[Any]) -> Iterator[Change]:
    """`before` is a snapshot."""
    now = contents(after)
    alike = type(before) is type(now) or (isinstance(before, dict) and isinstance(now, dict))
    if before is now or (alike and before == now):
        return
    if alike and isinstance(now, dict):
        yield from (("delete", [*path, key], None) for key in before.keys() - list(now))
        for key, value in list(now.items()):
            yield from between(before[key], value, [*path, key]) if key in before else [("add", [*path, key], value)]
    elif alike and isinstance(now, list) and snapshot(now[: len(before)]) == before:
        yield "add", path, now[len(before) :]
    elif alike and isinstance(now, set) and before <= now:
        yield "add", path, now - before
    else:
        yield "add" if before is None else "set", path, after


def apply(graph: dict[str, Any], changes: Iterable[Change]) -> None:
    for action, (*parents, key), value in changes:
        place = graph
        for parent in parents:
            if not isinstance(contents(place.get(parent)), dict):
                place[parent] = {}
            place = contents(place[parent])
        held = place.get(key)
        if action == "delete":
            place.pop(key, None)
        elif action == "set" or not (isinstance(held, _CONTAINERS) and type(held) is type(value)):
            place[key] = value
        elif isinstance(held, dict):
            apply(held, (("add", [inner], item) for inner, item in dict(value).items()))
        else:
            held.extend(value) if isinstance(held, list) else held.update(value)
