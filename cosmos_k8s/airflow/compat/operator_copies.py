"""Copies a constructed operator, for the many tasks of a DAG that have the same settings.

Airflow's constructors take about 0.3 ms for each task, and the whole DAG is built again whenever a task starts.
A copy takes a small part of that. It leans on where Airflow keeps an operator's state, so a test holds every
attribute of a copied task to that of a constructed one.
"""

from functools import partial
from typing import Any, Generic, TypeVar

from airflow.sdk import BaseOperator, TaskGroup
from airflow.sdk.definitions._internal.node import validate_key
from airflow.sdk.definitions._internal.setup_teardown import SetupTeardownContext
from airflow.sdk.definitions.param import ParamsDict

from cosmos_k8s.settings.values import detached

_Operator = TypeVar("_Operator", bound=BaseOperator)
_ARGUMENTS = "_BaseOperator__init_kwargs"  # Airflow's record of the call, whose values it never changes in place


class Mould(Generic[_Operator]):
    """The state of an operator as its constructor left it."""

    def __init__(self, operator: _Operator) -> None:
        self._kind, self._dag = type(operator), operator.dag
        self._state = state = detached(vars(operator))
        self._makers: dict[str, Any] = {"params": ParamsDict}
        for name, value in state.items():
            if name == _ARGUMENTS or (type(value) in (list, dict, set) and not value):
                self._makers[name] = value.copy
            elif detached(value) is not value:
                self._makers[name] = partial(detached, value)

    @staticmethod
    def suits(operator: BaseOperator) -> bool:
        """False if the constructor did more than fill in the operator, or if a copy would share its params."""
        return not (operator.upstream_task_ids or operator.params or SetupTeardownContext.active)

    def cast(self, group: TaskGroup, task_id: str, **attributes: Any) -> _Operator:
        """Add a copy to a group of the same DAG, with some arguments changed, which the constructor only stores."""
        operator = object.__new__(self._kind)
        state = self._state | attributes
        for name, make in self._makers.items():
            state[name] = make()
        state[_ARGUMENTS].update(attributes, task_id=task_id, task_group=group)
        state["task_id"], state["task_group"] = group.child_id(task_id), None
        validate_key(state["task_id"])
        object.__setattr__(operator, "__dict__", state)
        group.add(operator)
        state["task_group"] = group  # as the constructor leaves it; add() stores a weak proxy
        self._dag.add_task(operator)
        return operator
