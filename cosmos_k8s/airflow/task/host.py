"""Where a task keeps what its next try must know. XCom will not do, since it is emptied at each try."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from airflow.sdk import Variable

from cosmos_k8s.execution.failure import Failure, Kind

_KEY = "cosmos_k8s"


class RetryState:
    """In the task state store. Airflow before 3.3 has none, so there it is in a Variable until the task's end."""

    def __init__(self, context: Mapping[str, Any]) -> None:
        self._store = context.get("task_state_store")
        ti = context["ti"]
        self._task = ti.task  # the copy that runs
        # The start tells a run from a deleted one of the same id.
        instance = (ti.dag_id, ti.run_id, ti.task_id, ti.map_index, str(context["dag_run"].run_after))
        self._variable = f"{_KEY}.{hashlib.sha256(repr(instance).encode()).hexdigest()[:32]}"
        self._outlives_failure: bool | None = None

    def get(self) -> Any:
        if self._store is not None:
            return self._store.get(_KEY)
        if (value := json.loads(Variable.get(self._variable, "null"))) is not None:
            self._forget_at_end(value)
        return value

    def set(self, value: dict[str, Any]) -> None:
        if self._store is not None:
            self._store.set(_KEY, value)
            return
        text = json.dumps(value)
        Variable.set(self._variable, text, f"What a retry of {self._task.task_id} must know.")
        if Variable.get(self._variable, None) != text:  # Airflow only logs a write that failed
            problem = f"Airflow did not store the Variable {self._variable}; check its API server and secrets backend."
            raise Failure(Kind.STOPPED, problem, retry=True)
        self._forget_at_end(value)

    def _forget_at_end(self, value: dict[str, Any]) -> None:
        """Callbacks run once Airflow has recorded the task's end. Until then there could still be a retry."""
        if self._outlives_failure is None:
            for name in ("on_success_callback", "on_failure_callback", "on_skipped_callback"):
                setattr(self._task, name, [*getattr(self._task, name), self._forget])
        self._outlives_failure = bool(value["windows"])  # a task that is cleared must still fill them

    def _forget(self, context: Mapping[str, Any]) -> None:
        if not (self._outlives_failure and context.get("exception")):
            Variable.delete(self._variable)
