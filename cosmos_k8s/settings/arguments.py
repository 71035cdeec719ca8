"""Operator arguments written as plain YAML: what type each has, how two layers of it merge, and what it becomes."""

import re
from collections.abc import Collection, Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Any

from kubernetes.utils import parse_quantity

from cosmos_k8s.errors import ConfigError, suggest
from cosmos_k8s.settings.from_cosmos import REPLACED
from cosmos_k8s.settings.values import Verbatim, from_plain, merge, to_plain

_ARGUMENTS_BY_KIND = {
    "V1ResourceRequirements": "container_resources",
    "V1Affinity": "affinity",
    "V1PodSecurityContext": "security_context",
    "V1SecurityContext": "container_security_context",
    "V1PodDNSConfig": "dns_config",
    "list[V1Toleration]": "tolerations",
    "list[V1EnvVar]": "env_vars",
    "list[V1EnvFromSource]": "env_from",
    "list[V1Volume]": "volumes",
    "list[V1VolumeMount]": "volume_mounts",
    "list[V1LocalObjectReference]": "image_pull_secrets",
    "list[V1Container]": "init_containers",
    "list[V1ContainerPort]": "ports",
    "list[V1HostAlias]": "host_aliases",
    "list[str]": "configmaps",
    "dict[str, str]": "labels annotations node_selector",
    "str": "image image_pull_policy namespace service_account_name priority_class_name runtime_class_name pool queue",
    "int": "retries pool_slots priority_weight startup_timeout_seconds schedule_timeout_seconds "
    "active_deadline_seconds termination_grace_period max_active_tis_per_dag",
    "bool": "deferrable automount_service_account_token hostnetwork",
}
_KINDS = {name: kind for kind, names in _ARGUMENTS_BY_KIND.items() for name in names.split()}
_DURATIONS = frozenset({"execution_timeout", "retry_delay", "max_retry_delay"})
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}

# Lists that a higher layer adds to. An item with the same value of the given field replaces the lower one.
_ADDITIVE = {
    "env_vars": "name",
    "volumes": "name",
    "volume_mounts": "mount_path",
    "image_pull_secrets": "name",
    "init_containers": "name",
    "tolerations": None,
    "env_from": None,
    "configmaps": None,
    "secrets": None,
}

_ELSEWHERE = REPLACED["operator_args"] | {"size": "A model names its size in meta.cosmos.size."}


def check_names(names: Collection[str], known: Collection[str], where: str) -> None:
    """Refuse the first name that is not known, and offer the nearest that is."""
    for name in names:
        if name not in known:
            hint = f" {_ELSEWHERE[name]}" if name in _ELSEWHERE else suggest(str(name), sorted(known))
            raise ConfigError(f"{where}: {name!r} is not a setting.{hint}")


def read_layer(arguments: Mapping[str, Any], known: Collection[str], where: str) -> dict[str, Any]:
    """Return one layer of arguments as checked, plain data."""
    check_names(arguments, known, where)
    return {name: _read(name, value, f"{where}.{name}") for name, value in arguments.items()}


def overlay(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Lay one layer over another."""
    merged = dict(lower)
    for name, value in upper.items():
        below = lower.get(name)
        if name in _ADDITIVE and isinstance(below, list) and isinstance(value, list):
            replaced = [_identity(name, item) for item in value]
            merged[name] = [item for item in below if _identity(name, item) not in replaced] + value
        else:
            merged[name] = merge(below, value)
    return merged


def to_arguments(layer: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Return merged layers as the operator takes them."""
    if isinstance(resources := layer.get("container_resources"), dict):
        _check_resources(resources, f"{where}: container_resources")
    arguments = {
        name: from_plain(value, _KINDS[name], f"{where}: {name}") if name in _KINDS else value
        for name, value in layer.items()
        # A null undoes the layers below, so that the operator's default applies. No limit is said with None.
        if value is not None or name in ("execution_timeout", "max_active_tis_per_dag")
    }
    variables = arguments.get("env_vars")
    if isinstance(variables, list):
        # Airflow finds the tasks behind XComArgs only in a mapping; in a list they would not become upstream.
        computed = [item.name for item in variables if not isinstance(getattr(item, "value", None), str | None)]
        if computed and any(item.value_from or isinstance(item.value, Verbatim) for item in variables):
            raise ConfigError(f"{where}: env_vars mixes an XComArg ({computed[0]}) with other kinds; move it to env.")
        if computed:
            arguments["env_vars"] = {item.name: item.value for item in variables}
    return arguments


def _read(name: str, value: Any, where: str) -> Any:
    if name in _DURATIONS and value is not None and not isinstance(value, timedelta):
        found = re.fullmatch(r"(\d{1,8}(?:\.\d+)?) ?([smhd]?)", str(value))
        if not found:
            raise ConfigError(f"{where} is {value!r}; give seconds, or a number and a unit, such as 30m or 2h.")
        return timedelta(seconds=float(found[1]) * _UNITS[found[2]])
    if name == "env_vars" and isinstance(value, Mapping):
        value = [{"name": key, **(v if isinstance(v, Mapping) else {"value": v})} for key, v in value.items()]
    elif name == "image_pull_secrets" and isinstance(value, str | list):
        items = value.split(",") if isinstance(value, str) else value
        value = [{"name": item} if isinstance(item, str) else item for item in items]
    elif name == "secrets" and isinstance(value, list):
        for item in value:
            if isinstance(item, Mapping):
                check_names(item, ("deploy_type", "deploy_target", "secret", "key"), where)
    if name not in _KINDS or (type(value) is str and "{{" in value):  # the DAG's template may give any type
        return value
    return to_plain(value, _KINDS[name], where)


def _identity(name: str, item: Any) -> Any:
    field = _ADDITIVE[name]
    # By repr, since Airflow's Secret cannot be compared with a mapping.
    return item.get(field) if field and isinstance(item, dict) else repr(item)


def _check_resources(resources: Mapping[str, Any], where: str) -> None:
    """Refuse now what the cluster would refuse in the middle of the night."""
    amounts: dict[tuple[str, str], Decimal] = {}
    for side in ("requests", "limits"):
        for name, text in (resources.get(side) or {}).items():
            if not isinstance(text, str) or (type(text) is str and "{" in text):
                continue
            try:
                amount = amounts[side, name] = parse_quantity(text)
            except ValueError:
                amount = Decimal("NaN")
            # Memory below a mebibyte is a forgotten unit, or `m`, which means thousandths.
            if not amount.is_finite() or amount < 0 or (name == "memory" and 0 < amount < 2**20):
                raise ConfigError(f"{where}.{side}.{name} is {text!r}; write a quantity such as 512Mi, 2Gi or 0.5.")
    for (side, name), amount in amounts.items():
        if side == "requests" and amount > amounts.get(("limits", name), amount):
            raise ConfigError(
                f"{where} requests {resources['requests'][name]} of {name}, above its limit of "
                f"{resources['limits'][name]}; raise limits.{name} too, or set it to null."
            )
