"""Makes the many tasks of a DAG that have the same settings by copying the first.

Airflow's constructors take about 0.3 ms for each task, and the whole DAG is built again whenever a task starts.
A copy takes a small part of that, but depends on where Airflow keeps an operator's state. So in each process the
first copy is compared with a constructed operator, and if they differ, every task is constructed.
"""

import logging
import re
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from airflow.sdk import BaseOperator, TaskGroup

from cosmos_k8s.settings.values import detached

try:
    from airflow.sdk.definitions._internal.setup_teardown import SetupTeardownContext
except ImportError:
    SetupTeardownContext = None  # type: ignore[assignment,misc]

_Operator = TypeVar("_Operator", bound=BaseOperator)
_ARGUMENTS = "_BaseOperator__init_kwargs"  # Airflow's record of the call, whose values it never changes in place
_VALID_ID = re.compile(r"[\w.-]{1,250}")  # the constructor says what is wrong with any other


class OperatorFactory(Generic[_Operator]):
    """`construct` takes a task's group, id and display name, and further arguments that it only stores."""

    copies_match: ClassVar[bool | None] = None  # until the first comparison

    def __init__(self, construct: Callable[..., _Operator]) -> None:
        self._construct = construct
        self._state: dict[str, Any] = {}

    def make(self, group: TaskGroup, task_id: str, display_name: str | None, **stored: Any) -> _Operator:
        arguments = {"task_group": group, "task_id": task_id, "task_display_name": display_name, **stored}
        if self._state and self.copies_match and _VALID_ID.fullmatch(group.child_id(task_id)):
            copy = object.__new__(self._kind)
            object.__setattr__(copy, "__dict__", state := self._copied_state(arguments, stored) | {"task_group": None})
            group.add(copy)
            state["task_group"] = group  # as the constructor leaves it; add() stores a weak proxy
            group.dag.add_task(copy)
            return copy
        operator = self._construct(**arguments)
        if self._state and self.copies_match is None:
            self._compare(operator, arguments, stored)
        elif not self._state and self.copies_match is not False and _can_be_copied(operator):
            self._remember(operator)
        return operator

    def _remember(self, operator: _Operator) -> None:
        self._kind, self._state = type(operator), detached(vars(operator))
        self._makers: dict[str, Any] = {"params": type(operator.params)}
        for name, value in self._state.items():
            if name == _ARGUMENTS or (type(value) in (list, dict, set) and not value):
                self._makers[name] = value.copy
            elif detached(value) is not value:
                self._makers[name] = partial(detached, value)

    def _copied_state(self, arguments: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        state = self._state | stored
        for name, make in self._makers.items():
            state[name] = make()
        state[_ARGUMENTS].update(arguments)
        state["task_group"] = group = arguments["task_group"]
        state["task_id"] = group.child_id(arguments["task_id"])
        state["_task_display_name"] = arguments["task_display_name"]
        return state

    def _compare(self, operator: _Operator, arguments: dict[str, Any], stored: dict[str, Any]) -> None:
        try:
            same = hasattr(TaskGroup, "add") and hasattr(SetupTeardownContext, "active")
            same = same and self._copied_state(arguments, stored) == vars(operator)
        except Exception:  # a name has gone, or a user's value cannot be compared
            same = False
        OperatorFactory.copies_match = same
        if not same:
            logging.getLogger(__name__).warning("dbt tasks cannot be copied here, so DAGs load more slowly.")


def _can_be_copied(operator: BaseOperator) -> bool:
    """False if the constructor did more than fill in the operator, or if a copy would share its params."""
    return not (operator.upstream_task_ids or operator.params or getattr(SetupTeardownContext, "active", False))
