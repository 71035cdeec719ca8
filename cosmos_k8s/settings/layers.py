"""Each task's settings, from three layers: the DAG's operator_args, a named size, then the model's meta.cosmos.

Any installed dbt package can write a model's meta, so a model may set only what the DAG allows.
The pod's built-in defaults lie below all three, and are applied when the task runs.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from cosmos_k8s.errors import ConfigError, suggest
from cosmos_k8s.settings.arguments import check_names, overlay, read_layer, to_arguments
from cosmos_k8s.settings.config import ExecutionConfig, ProfileConfig
from cosmos_k8s.settings.values import merge, to_plain, verbatim

# Sizing, placement and retries: none of them grants a model access to anything.
ALWAYS_ALLOWED = frozenset(
    {"container_resources", "max_memory"}
    | {"node_selector", "tolerations", "affinity", "pool", "pool_slots", "priority_weight"}
    | {"retries", "retry_delay", "retry_exponential_backoff", "max_retry_delay"}
    | {"execution_timeout", "startup_timeout_seconds", "schedule_timeout_seconds", "active_deadline_seconds"}
)
PROFILE_KEYS = ("conn_id", "profile_args", "profile_name", "target_name")


@dataclass(frozen=True, eq=False)
class TaskSettings:
    """An operator's arguments and its profile. Nodes with the same meta share one."""

    arguments: Mapping[str, Any]
    profile_config: ProfileConfig
    own_pod: bool = False  # even in the warm mode


class Settings:
    """The layers of one DAG or task group. `known` holds the names of the arguments that its operators take."""

    def __init__(
        self,
        operator_args: Mapping[str, Any],
        execution: ExecutionConfig,
        profile: ProfileConfig,
        known: Collection[str],
        cluster_sizes: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self._known, self._profile = known, profile
        check_names(execution.allow_model_settings, {*known, *PROFILE_KEYS}, "ExecutionConfig.allow_model_settings")
        self._allowed = ALWAYS_ALLOWED.union(execution.allow_model_settings)
        self._base = read_layer(operator_args, known, "operator_args")
        self._sizes = {
            name: read_layer(size, known, f"{home}.{name}")
            for home, sizes in (("[cosmos_k8s] sizes", cluster_sizes or {}), ("ExecutionConfig.sizes", execution.sizes))
            for name, size in sizes.items()
        }
        self._by_meta = {repr({}): TaskSettings(to_arguments(self._base, "operator_args"), profile)}

        warm_resources(execution)
        where = "ExecutionConfig.setup_operator_args"
        # Outlets say that data is ready. prepare has built nothing yet, and finish runs after failures too.
        shared = {name: value for name, value in self._base.items() if name != "outlets"}
        setup = overlay(shared, read_layer(execution.setup_operator_args, known, where))
        self.for_setup = TaskSettings(to_arguments(setup, where), profile)

    def for_node(self, unique_id: str, meta: Mapping[str, Any]) -> TaskSettings:
        """Return the settings of a node whose `meta.cosmos` is `meta`."""
        key = repr(meta)
        if key not in self._by_meta:
            self._by_meta[key] = self._resolve(meta, f"{unique_id}: meta.cosmos")
        return self._by_meta[key]

    def _resolve(self, meta: Mapping[str, Any], where: str) -> TaskSettings:
        for name in meta:
            if name in self._known:
                raise ConfigError(f"{where}: {name!r} belongs under operator_kwargs.")
        check_names(meta, ("size", "operator_kwargs", "profile_config"), where)
        layer = self._base
        if (size := to_plain(meta.get("size"), "str", f"{where}.size")) is not None:
            if size not in self._sizes:
                hint = suggest(size, self._sizes) or " Define it there."
                raise ConfigError(f"{where}: the size {size!r} is not in ExecutionConfig.sizes.{hint}")
            layer = overlay(layer, self._sizes[size])
        own = read_layer(verbatim(_section(meta, "operator_kwargs", where)), self._known, f"{where}.operator_kwargs")
        self._check_allowed(own, f"{where}.operator_kwargs")
        profile = self._own_profile(_section(meta, "profile_config", where), f"{where}.profile_config")
        layer = overlay(layer, own)
        own_pod = any(layer.get(name) != self._base.get(name) for name in ("container_resources", "image"))
        return TaskSettings(to_arguments(layer, where), profile, own_pod)

    def _own_profile(self, given: Mapping[str, Any], where: str) -> ProfileConfig:
        # Cosmos nests the connection and its arguments under profile_mapping.
        changes = {**given, **_section(given, "profile_mapping", where)}
        changes = {name: value for name, value in changes.items() if name != "profile_mapping" and value is not None}
        if not changes:
            return self._profile
        for name in changes.keys() - PROFILE_KEYS:
            hint = suggest(str(name), PROFILE_KEYS) or " A key of dbt's target goes under profile_args."
            raise ConfigError(f"{where}: {name!r} is not a setting.{hint}")
        self._check_allowed(changes, where)
        if "conn_id" in changes:
            changes |= {"profiles_yml_filepath": None, "secret_name": None}
        try:
            return ProfileConfig(**merge(dict(self._profile), changes))
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None

    def _check_allowed(self, names: Collection[str], where: str) -> None:
        if refused := [name for name in names if name not in self._allowed]:
            raise ConfigError(
                f"{where} sets {' and '.join(refused)}, which a model may set only if the DAG allows it. If you trust "
                f"every package in the project, pass allow_model_settings={refused!r} to ExecutionConfig."
            )


def warm_resources(execution: ExecutionConfig) -> Any:
    """Return them checked, as the operator would take them."""
    name, where = "container_resources", "ExecutionConfig.warm_pod_resources"
    return to_arguments(read_layer({name: execution.warm_pod_resources}, [name], where), where)[name]


def _section(settings: Mapping[str, Any], name: str, where: str) -> dict[str, Any]:
    return to_plain(settings.get(name), "dict[str, object]", f"{where}.{name}") or {}
