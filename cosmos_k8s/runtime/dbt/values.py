"""Carries the values that macros make from one task's dbt to another's, as JSON with no secret in it.

Not pickle: whoever can write an XCom could then run code beside the warehouse's credentials.
"""

import base64
import json
import zlib
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import agate
from dbt.adapters.base import BaseRelation, Column
from dbt_common.clients import agate_helper
from jinja2 import StrictUndefined, Undefined
from jinja2.utils import Namespace

from cosmos_k8s.runtime.scrub import MASK, Scrubber


def pack(value: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()


def unpack(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))


def contents(value: Any) -> Any:
    """A Jinja namespace's dict, or any other value itself."""
    return value._Namespace__attrs if isinstance(value, Namespace) else value


class Values:
    def __init__(self, adapter: Any, scrub: Scrubber, credentials: dict[str, str]) -> None:
        """One of `credentials` travels as its name, so that a password such as "dbt" spoils no table's name."""
        self._scrub, self._names = scrub, {secret: name for name, secret in credentials.items()}

        def column(fields: dict[str, Any]) -> Any:
            vars(made := object.__new__(adapter.Column)).update(fields)
            return made

        # For each tag: the classes, how to take one apart, and how to make it again. A subclass comes first.
        self._kinds: dict[str, tuple[Any, Any, Any]] = {
            "undefined": (Undefined, lambda _: None, lambda _: Undefined()),
            "relation": (BaseRelation, lambda r: r.to_dict(omit_none=True), adapter.Relation.from_dict),
            "column": (Column, vars, column),
            "table": (agate.Table, _table_parts, _table),
            "row": (agate.MappedSequence, lambda row: [row.values(), row.keys()], lambda parts: agate.Row(*parts)),
            "namespace": (Namespace, contents, Namespace),
            "dict": (Mapping, lambda each: [list(pair) for pair in list(each.items())], dict),
            "tuple": (tuple, list, tuple),
            "set": (set | frozenset, list, set),
            "view": (KeysView | ValuesView | ItemsView | range, list, list),
            "bytes": (bytes | memoryview, lambda raw: bytes(raw).decode(errors="surrogateescape"), _bytes),
            "timedelta": (timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda parts: timedelta(*parts)),
            **{kind.__name__: (kind, kind.isoformat, kind.fromisoformat) for kind in (datetime, date, time)},
            **{kind.__name__: (kind, str, kind) for kind in (Decimal, UUID)},
        }
        self._credentials = credentials

    def encode(self, value: Any, within: tuple[int, ...] = ()) -> Any:
        value = value.value if isinstance(value, Enum) else value
        if isinstance(value, str):
            parts = self._scrub.split(value)
            parts[1::2] = [self._names.get(secret, "") for secret in parts[1::2]]
            return ["text", parts] if parts[1:] else value
        if value is None or isinstance(value, int | float):
            return value
        if id(value) not in within:
            within = (*within, id(value))
            if isinstance(value, list):
                return ["list", [self.encode(item, within) for item in value]]
            for tag, (kind, take_apart, _) in self._kinds.items():
                if isinstance(value, kind):
                    return [tag, self.encode(take_apart(value), within)]
        return ["other", type(value).__name__]

    def decode(self, encoded: Any) -> Any:
        match encoded:
            case ["text", parts]:
                return "".join(self._credentials.get(part, MASK) if n % 2 else part for n, part in enumerate(parts))
            case ["list", items]:
                return [self.decode(item) for item in items]
            case ["other", kind]:
                return StrictUndefined(f"Another task put a {kind} in `graph`, and only data can pass between tasks.")
            case [tag, parts]:
                return self._kinds[tag][2](self.decode(parts))
        return encoded


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _table_parts(table: Any) -> list[Any]:
    types = [type(each).__name__ for each in table.column_types]
    return [table.column_names, types, [list(row) for row in table.rows]]


def _table(parts: list[Any]) -> Any:
    names, types, rows = parts
    known = {kind.__name__: kind for kind in (*agate.DataType.__subclasses__(), agate_helper.ISODateTime)}
    kinds = [known.get(name, agate.Text)() for name in types]
    return agate.Table([agate.Row(row, names) for row in rows], names, kinds, _is_fork=True)  # which casts nothing
