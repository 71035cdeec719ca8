"""What Airflow and its Kubernetes provider have moved or changed since Airflow 3.1."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, exceptions

if TYPE_CHECKING or hasattr(exceptions, "TaskDeferred"):
    from airflow.sdk.configuration import conf
else:
    from airflow import exceptions
    from airflow.configuration import conf

__all__ = ["conf", "defer", "exceptions", "latest_events", "load_dags"]


def defer(operator: Any, context: Mapping[str, Any]) -> None:
    takes_context = "context" in inspect.signature(operator.invoke_defer_method).parameters
    operator.invoke_defer_method(**{"context": context} if takes_context else {})


def load_dags(path: str) -> Any:
    """Return the DagBag of a file or a folder."""
    try:
        from airflow.dag_processing.dagbag import DagBag
    except ImportError:
        from airflow.models.dagbag import DagBag  # type: ignore[no-redef]

    return DagBag(path, safe_mode=False)


def latest_events(context: Mapping[str, Any], asset: Asset, count: int) -> list[Any]:
    """Newest first. The context offers only those of the task's inlets, and an inlet would show as a loop in the UI."""
    events = type(context["inlet_events"])([asset])[asset]
    if hasattr(events, "limit"):
        return list(events.ascending(False).limit(count))
    return list(events)[::-1][:count]
