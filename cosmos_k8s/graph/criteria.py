"""Parses dbt's selection syntax, from the command line or from selectors.yml, into a tree. Nothing is matched here."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from cosmos_k8s.errors import SelectionError, suggest
from cosmos_k8s.settings.config import TestIndirectSelection

_TERM = re.compile(r"(?P<at>@)?(?:(?P<up>\d*)\+)?(?:(?P<method>[\w.]+):)?(?P<value>.*?)(?:\+(?P<down>\d*))?", re.DOTALL)
UNLIMITED = 1 << 62


@dataclass(frozen=True)
class Term:
    """One method and value, with its graph operators. `up` and `down` count generations."""

    text: str
    method: str
    value: Any
    up: int
    down: int
    at: bool
    indirect: TestIndirectSelection

    def __post_init__(self) -> None:
        if self.at and self.down:
            raise SelectionError(f"{self.text!r} has both a leading @ and a trailing +; @ already includes the +.")


@dataclass(frozen=True)
class Combination:
    """A set operation. In dbt only those written on the command line reconsider half-selected tests."""

    operation: Literal["union", "intersection", "difference"]
    parts: tuple["Criteria", ...]
    indirect: TestIndirectSelection = TestIndirectSelection.EAGER


Criteria = Term | Combination


def parse_arguments(arguments: Iterable[str], indirect: TestIndirectSelection) -> Combination:
    """Parse the values of --select or --exclude: spaces unite, commas intersect."""
    intersections = (
        Combination("intersection", tuple(_parse_term(text, indirect) for text in word.split(",")), indirect)
        for argument in arguments
        for word in argument.split()
    )
    return Combination("union", tuple(intersections), indirect)


def _parse_term(text: str, indirect: TestIndirectSelection) -> Term:
    found = _TERM.fullmatch(text)
    assert found  # every part of the pattern is optional
    up, down = (0 if depth is None else int(depth or UNLIMITED) for depth in found.group("up", "down"))
    value = found["value"]
    implied = "path" if "/" in value else "file" if value.lower().endswith((".sql", ".py", ".csv")) else "fqn"
    return Term(text, found["method"] or implied, value, up, down, bool(found["at"]), indirect)


class YamlSelectors:
    """The selectors of a manifest. dbt has validated them, and rewritten most of their shorthand."""

    def __init__(self, selectors: Mapping[str, Mapping[str, Any]], indirect: TestIndirectSelection) -> None:
        self._definitions = {name: selector.get("definition") for name, selector in selectors.items()}
        self._indirect = indirect
        self.default = next((name for name, selector in selectors.items() if selector.get("default") is True), None)

    def matching(self, pattern: str) -> list[str]:
        """Return the names that match a pattern, or else the pattern, for `parse` to refuse."""
        return [name for name in self._definitions if fnmatchcase(name, pattern)] or [pattern]

    def parse(self, name: str) -> Criteria:
        if name not in self._definitions:
            known = ", ".join(self._definitions) or "none"
            raise SelectionError(
                f"The manifest has no selector {name!r}.{suggest(name, self._definitions)} It has: {known}. "
                "After editing selectors.yml, run `dbt parse` again."
            )
        try:
            return self._parse(self._definitions[name])
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise SelectionError(f"The selector {name!r} is malformed ({error!r}); fix selectors.yml.") from None

    def _parse(self, definition: Any) -> Criteria:
        if isinstance(definition, str):
            return _parse_term(definition, self._indirect)
        if "union" in definition:
            return self._parse_list("union", definition["union"])
        if "intersection" in definition:
            return self._parse_list("intersection", definition["intersection"])
        if len(definition) == 1:
            [(method, value)] = definition.items()
            definition = {"method": method, "value": value}
        term = Term(
            text=f"{definition['method']}:{definition['value']}",
            method=definition["method"],
            value=definition["value"],
            up=int(definition.get("parents_depth") or UNLIMITED) if definition.get("parents") else 0,
            down=int(definition.get("children_depth") or UNLIMITED) if definition.get("children") else 0,
            at=bool(definition.get("childrens_parents")),
            indirect=TestIndirectSelection(definition.get("indirect_selection", self._indirect)),
        )
        return self._without(term, definition.get("exclude", ()))

    def _parse_list(self, operation: Literal["union", "intersection"], items: list[Any]) -> Criteria:
        kept, excluded = [], []
        for item in items:
            # dbt reads any item with an `exclude` key as the list's exclusion, and ignores its other keys. The
            # manifest also pastes in whole the selectors that this one inherits, and those keep their meaning.
            if isinstance(item, dict) and "exclude" in item and item not in self._definitions.values():
                excluded += item["exclude"]
            else:
                kept.append(self._parse(item))
        return self._without(Combination(operation, tuple(kept)), excluded)

    def _without(self, kept: Criteria, excluded: Iterable[Any]) -> Criteria:
        parts = tuple(map(self._parse, excluded))
        return Combination("difference", (kept, Combination("union", parts))) if parts else kept
