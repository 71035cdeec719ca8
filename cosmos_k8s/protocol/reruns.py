"""Which models are unsafe to run twice. Airflow asks this of the manifest, and the runner of dbt's own nodes."""

from collections.abc import Mapping
from typing import Any

# Anything not listed here is taken to append: a custom materialization or strategy can do as it likes.
_REPLACING_MATERIALIZATIONS = frozenset({"view", "table", "ephemeral", "materialized_view", "dynamic_table"})
_REPLACING_STRATEGIES = frozenset({"microbatch", "insert_overwrite"})
_KEYED_STRATEGIES = frozenset({"merge", "delete+insert"})
_KEYED_BY_DEFAULT = frozenset({"postgres", "redshift", "snowflake", "bigquery", "databricks", "duckdb"})


def model_appends(config: Mapping[str, Any], adapter_type: str) -> bool:
    """Whether running a model with this config twice may add its rows twice."""
    materialized = config.get("materialized", "view")
    if materialized != "incremental":
        return materialized not in _REPLACING_MATERIALIZATIONS
    strategy = config.get("incremental_strategy") or "default"
    if strategy in _REPLACING_STRATEGIES:
        return False
    keyed = strategy in _KEYED_STRATEGIES or (strategy == "default" and adapter_type in _KEYED_BY_DEFAULT)
    return not (keyed and config.get("unique_key"))


def is_fragile(config: Mapping[str, Any], adapter_type: str) -> bool:
    """Whether a model cannot simply be run again after a try whose progress is unknown.

    A first microbatch run that is cut short leaves a table, after which dbt would only look back a little.
    """
    return model_appends(config, adapter_type) or config.get("incremental_strategy") == "microbatch"
