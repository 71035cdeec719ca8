"""Lets a DAG file that is loaded to run one task leave its other dbt tasks unmade, until something looks for them.

Airflow's loader walks every task of a DAG but needs only the one. Any other reader, such as the DAG file, a policy or
a callback, first gets the rest made, and so sees the whole DAG. What the loader needs cannot be checked by name, so an
Airflow that is newer than those tested gets every task, as does one that keeps tasks in anything but a dict.
"""

import logging
import sys
from collections.abc import Callable, Collection
from types import FrameType
from typing import Any

import airflow

_LAST_TESTED = (3, 4)
_LOADER = ("airflow.dag_processing.", "airflow.models.dagbag", "airflow.sdk.execution_time.task_runner")
_PASSED_THROUGH = ("airflow.sdk.", "cosmos_k8s.")


def can_be_lazy(dag: Any, group: Any) -> bool:
    is_tested = tuple(map(int, airflow.__version__.split(".")[:2])) <= _LAST_TESTED
    stores = {type(getattr(dag, "task_dict", None)), type(getattr(group, "children", None))}
    if not (can := is_tested and stores <= {dict, LazyTasks}):
        logging.getLogger(__name__).warning("With this Airflow each task builds its whole DAG, and so starts later.")
    return can


class LazyTasks(dict[str, Any]):
    """A DAG's `task_dict` or a group's `children`. `pending` maps each function that makes tasks to their ids."""

    def __init__(self, made: dict[str, Any]) -> None:
        super().__init__(dict.items(made))
        self.pending: dict[Callable[[], None], Collection[str]] = getattr(made, "pending", {})

    def __contains__(self, key: object) -> bool:
        """Airflow asks this for each task that is added, so it is answered without making any."""
        return super().__contains__(key) or self._is_pending(key)

    def __getitem__(self, key: str) -> Any:
        """Even a task that is made lacks its edges to those that are not."""
        if self._is_pending(key) and not (super().__contains__(key) and _is_airflows_own(sys._getframe(1))):
            self.make_all()
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def _is_pending(self, key: object) -> bool:
        return any(key in ids for ids in self.pending.values())

    def make_all(self) -> None:
        for make in list(self.pending):
            make()


def _making_all(read: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: LazyTasks, *arguments: Any) -> Any:
        if self.pending and not _is_airflows_own(sys._getframe(1)):
            self.make_all()
        return read(self, *arguments)

    return method


def _is_airflows_own(frame: FrameType | None) -> bool:
    """Whether the loader is reading, or `>>` is hashing the DAG."""
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_LOADER) or frame.f_code.co_name == "__hash__":
            return True
        frame = frame.f_back if module.startswith(_PASSED_THROUGH) else None
    return False


for _name in ("__iter__", "__len__", "__reversed__", "copy", "items", "keys", "pop", "values"):
    setattr(LazyTasks, _name, _making_all(getattr(dict, _name)))
