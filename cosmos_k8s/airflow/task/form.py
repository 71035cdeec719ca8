"""The trigger form: what a person may change for one DAG run, and how a task reads it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import yaml
from airflow.sdk import DAG, Param

from cosmos_k8s.errors import ConfigError

# Name: default, title, help. The params have no JSON type: Airflow's form picks each widget from the default,
# and a type would refuse runs whose conf holds a list of selectors or the text "False".
_FIELDS: dict[str, tuple[Any, str, str]] = {
    "select": ("", "Select", "Run only these nodes, as in dbt's --select. Other tasks are skipped."),
    "exclude": ("", "Exclude", "Skip these nodes, as in dbt's --exclude."),
    "full_refresh": (False, "Full refresh", "Rebuild incremental models and seeds from nothing."),
    "vars": ({}, "Vars", "dbt vars for this run, on top of the DAG's."),
    "event_time_start": ("", "Event time start", "Rebuild microbatch models from this time, such as 2024-01-31."),
    "event_time_end": ("", "Event time end", "The end of that window, exclusive. Times without an offset are UTC."),
}
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0", "none", ""), False)


@dataclass(frozen=True)
class Form:
    """One run's answers. Event times are in UTC, written as dbt's command line takes them."""

    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    full_refresh: bool = False
    vars: dict[str, Any] = field(default_factory=dict)
    event_time_start: str | None = None
    event_time_end: str | None = None


def add_form(dag: DAG) -> None:
    """Give the DAG the form's params. One that the DAG already has is kept, and so sets that field's default."""
    for name, (default, title, description) in _FIELDS.items():
        if name not in dag.params:
            dag.params[name] = Param(type(default)(), description, title=title, section="dbt")


@contextmanager
def params_withheld(dag: DAG) -> Iterator[None]:
    """Hide the DAG's params from the tasks made in this block.

    Airflow copies them into each new task, which makes a large DAG several times slower to build and to serialize.
    A running task reads the DAG's own params, so it loses nothing.
    """
    held = {name: dag.params.get_param(name) for name in dag.params}
    for name in held:
        del dag.params[name]
    try:
        yield
    finally:
        dag.params.update(held)


def read_form(context: Mapping[str, Any]) -> Form:
    """Return the answers of the run that a task's context belongs to. Its conf wins over the params' defaults."""
    given = {**(context.get("params") or {}), **(getattr(context.get("dag_run"), "conf", None) or {})}
    start, end = (_time(given.get(name), name) for name in ("event_time_start", "event_time_end"))
    if (start is None) != (end is None):
        raise ConfigError("The run gives only one of event_time_start and event_time_end; give both, or neither.")
    if start and end and start >= end:
        raise ConfigError(f"The run's event_time_start ({start}) must be before its event_time_end ({end}).")
    return Form(
        select=_selectors(given.get("select"), "select"),
        exclude=_selectors(given.get("exclude"), "exclude"),
        full_refresh=as_flag(given.get("full_refresh"), "full_refresh"),
        vars=_vars(given.get("vars")),
        event_time_start=start,
        event_time_end=end,
    )


def as_flag(value: object, name: str) -> bool:
    """Read a yes or no that may have come through a template, which turns False into the text "False"."""
    flag = _FLAGS.get(str(value).strip().lower())
    if flag is None:
        raise ConfigError(f"{name} is {value!r}; give true or false.")
    return flag


def _selectors(value: object, name: str) -> tuple[str, ...]:
    texts: Any = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ConfigError(f"The run's {name} is {value!r}; give dbt selectors as text, such as 'tag:daily orders+'.")
    return tuple(selector for text in texts for selector in text.split())


def _vars(value: object) -> dict[str, Any]:
    problem = 'The run\'s vars must map names to values, such as {"country": "NZ"}.'
    try:
        parsed = yaml.safe_load(value) if isinstance(value, str) else value
    except yaml.YAMLError:
        raise ConfigError(problem) from None
    if parsed is not None and not isinstance(parsed, dict):
        raise ConfigError(problem)
    return dict(parsed or {})


def _time(value: object, name: str) -> str | None:
    text = "" if value is None else str(value).strip()
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(f"The run's {name} is {text!r}; give a time such as 2024-01-31T06:00:00.") from None
    if moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return moment.isoformat(timespec="seconds")
