"""Kubernetes objects as plain, mergeable data, and back again, led by the types that the client declares.

Plain data is what YAML can say, with the client's snake_case field names. Nothing given is ever changed.
"""

import copy
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from kubernetes.client import models

from cosmos_k8s.errors import ConfigError, suggest

_CONTAINER = re.compile(r"(?i)(list)\[(.+)\]|(dict)[\[(]str, (.+)[\])]")
_SCALARS = {"int": (int, "a whole number"), "bool": (bool, "true or false"), "str": (str, "text")}
_YAML_TYPES: tuple[type, ...] = (str, int, float, Mapping, list, tuple)


class Verbatim(str):
    """Text from a dbt project. Operators do not render it: an Airflow template can read every connection."""

    __slots__ = ()


def verbatim(value: Any) -> Any:
    """Mark all text in plain data that Jinja could take for a template."""
    if isinstance(value, dict):
        return {verbatim(key): verbatim(item) for key, item in value.items()}
    if isinstance(value, list):
        return [verbatim(item) for item in value]
    return Verbatim(value) if isinstance(value, str) and "{" in value else value


def to_plain(value: Any, kind: str, where: str) -> Any:
    """Check a value against a type such as `list[V1Toleration]`. Objects and both spellings of a field are taken.

    What YAML cannot say and Kubernetes does not know, such as an XComArg, is left for the operator to judge.
    """
    if _is_model(value):
        value = {name: item for name in value.openapi_types if (item := getattr(value, name)) is not None}
    if not issubclass(type(value), _YAML_TYPES):
        return value
    shape, inner = _shape(kind)
    if shape == "list":
        _expect(value, (list, tuple), "a list", where)
        return [to_plain(item, inner, f"{where}[{index}]") for index, item in enumerate(value)]
    if shape == "dict":
        _expect(value, Mapping, "a mapping", where)
        return {key: to_plain(item, inner, f"{where}.{key}") for key, item in value.items()}
    if shape == "model":
        _expect(value, Mapping, "a mapping", where)
        names, kinds = _field_names(kind), getattr(models, kind).openapi_types
        for key in value.keys() - names.keys():
            raise ConfigError(f"{where}: {key!r} is not a field of {kind[2:]}.{suggest(str(key), names)}")
        return {names[key]: to_plain(item, kinds[names[key]], f"{where}.{key}") for key, item in value.items()}
    if kind == "str" and isinstance(value, int | float):
        return str(value).lower()  # `cpu: 1` and `spot: true` are text to Kubernetes
    if kind in _SCALARS:
        _expect(value, *_SCALARS[kind], where)
    return value


def from_plain(value: Any, kind: str, where: str) -> Any:
    """Make the Kubernetes objects that checked plain data describes. A null leaves its field out."""
    shape, inner = _shape(kind)
    if shape == "list" and isinstance(value, list):
        return [from_plain(item, inner, f"{where}[{index}]") for index, item in enumerate(value)]
    if shape == "scalar" or not isinstance(value, dict):
        return value
    given = {key: item for key, item in value.items() if item is not None}
    if shape == "dict":
        return {key: from_plain(item, inner, f"{where}.{key}") for key, item in given.items()}
    model = getattr(models, kind)
    fields = {key: from_plain(item, model.openapi_types[key], f"{where}.{key}") for key, item in given.items()}
    # Strings go in behind the client's validation, which would strip Verbatim and refuse an XComArg.
    texts = {key: item for key, item in fields.items() if model.openapi_types[key] == "str"}
    try:
        made = model(**fields | dict.fromkeys(texts, "text"))
    except ValueError as error:
        missing = [str(problem["loc"][0]) for problem in getattr(error, "errors", list)() if problem["loc"]]
        missing = missing or re.findall(r"for `(\w+)`", str(error))  # as older clients say it
        raise ConfigError(f"{where} needs a value for {' and '.join(missing) or error}.") from None
    for key, item in texts.items():
        object.__setattr__(made, key, item)
    return made


def merge(lower: Any, upper: Any) -> Any:
    """Lay one value over another. Mappings merge at every depth; anything else is replaced."""
    if isinstance(lower, Mapping) and isinstance(upper, Mapping):
        return {**lower, **{key: merge(lower.get(key), item) for key, item in upper.items()}}
    return upper


def detached(value: Any) -> Any:
    """Copy the containers and Kubernetes objects in a value, which Airflow renders in place. The rest is shared."""
    kind = type(value)
    if kind is list:
        return [detached(item) for item in value]
    if kind is dict:
        return {key: detached(item) for key, item in value.items()}
    if _is_model(value):
        value = copy.copy(value)
        vars(value).update(detached(vars(value)))
    return value.copy() if kind is set else value


def _is_model(value: object) -> bool:
    return hasattr(type(value), "openapi_types")


def _expect(value: object, types: type | tuple[type, ...], name: str, where: str) -> None:
    if not isinstance(value, types) or (isinstance(value, bool) and types is int):
        raise ConfigError(f"{where} must be {name}, not {type(value).__name__}.")


@cache
def _shape(kind: str) -> tuple[str, str]:
    """Return list, dict, model or scalar, and the type of a container's items."""
    if found := _CONTAINER.fullmatch(kind):
        return (found[1] or found[3]).lower(), found[2] or found[4]
    return "model" if hasattr(models, kind) else "scalar", ""


@cache
def _field_names(kind: str) -> dict[str, str]:
    spellings: dict[str, str] = getattr(models, kind).attribute_map
    return {spelling: name for name, camel_case in spellings.items() for spelling in (name, camel_case)}
