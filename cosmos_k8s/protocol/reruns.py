"""What makes a second run safe on a warehouse. Each adapter's rule is in profiles/warehouses.py."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_REPLACING = dict.fromkeys(("view", "table", "ephemeral", "materialized_view", "incremental"), "")


@dataclass(frozen=True)
class RerunRule:
    """Whatever a rule does not list is unsafe: a custom materialization or strategy can do as it likes.

    `strategies` and `materializations` give, for each that replaces rows, the model config under which it does.
    "a|b !c" means that a or b is set and c is not. The strategy "default" is that of a model which names none.
    """

    strategies: Mapping[str, str] = field(default_factory=dict)
    materializations: Mapping[str, str] = field(default_factory=dict)  # beyond dbt's own

    # What becomes of a query whose client has died or is stopped.
    rolls_back: bool = False  # it cannot commit
    adapter_cancels: bool = False  # the adapter's own cancel ends it, which for some only closes the socket
    # SQL for the id and text of each unfinished query, and SQL that ends one. Both are Jinja, with `target` and `id`.
    list_queries: str = ""
    cancel_query: str = ""
    drops_leading_comments: bool = False  # from that text


Rules = Mapping[str, Mapping[str, Any]]  # each adapter's RerunRule, as plain data


def may_append(config: Mapping[str, Any], adapter_type: str, rules: Rules) -> bool:
    """Whether running a model with this config twice may write its rows twice."""
    rule = RerunRule(**rules.get(adapter_type, {}))
    materialized = config.get("materialized") or "view"
    conditions = [{**_REPLACING, **rule.materializations}.get(materialized)]
    if materialized.endswith("incremental"):
        conditions.append(rule.strategies.get(config.get("incremental_strategy") or "default"))
    return not all(condition is not None and _holds(condition, config) for condition in conditions)


def unsafe_to_rerun(config: Mapping[str, Any], adapter_type: str, rules: Rules) -> bool:
    """Whether a model cannot simply be run again after a try whose progress is unknown.

    A first microbatch run that is cut short leaves a table, after which dbt would only look back a little.
    """
    return may_append(config, adapter_type, rules) or config.get("incremental_strategy") == "microbatch"


def _holds(condition: str, config: Mapping[str, Any]) -> bool:
    return all(any(map(config.get, term.lstrip("!").split("|"))) != term.startswith("!") for term in condition.split())
