"""Keeps a task's retry state in Airflow. XCom will not do, since it is emptied at each try.

The state is in the task state store. A copy goes into a Variable where that store is not enough: Airflow before 3.3
has none, and clearing a task empties it, while the windows of unbuilt batches must outlive a clear.
"""

import hashlib
import json
import time
import uuid
from collections.abc import Mapping
from typing import Any

import msgspec
from airflow.sdk import Variable

from cosmos_k8s.airflow.compat.versions import conf
from cosmos_k8s.execution.failure import Failure, KilledError, Kind
from cosmos_k8s.execution.host import Host
from cosmos_k8s.execution.retry import RetryState, resume

_KEY = "cosmos_k8s"
_AIRFLOW_ID = f"{_KEY}.airflow_id"


class UnsavedHost(Host):
    """For work that a task does beside its own. `event` is the trigger's, when a deferred task resumes."""

    def __init__(self, context: Mapping[str, Any], event: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.resuming = event is not None
        self._task = context["ti"].task  # the copy that runs
        self._deadline = (event or {}).get("_execution_deadline", float("inf"))

    def check(self) -> None:
        if self._task.killed:
            raise KilledError
        if time.time() >= self._deadline:
            raise Failure(Kind.STOPPED, "The task ran out of time; raise its execution_timeout.", retry=True)


class AirflowHost(UnsavedHost):
    def __init__(self, context: Mapping[str, Any], event: dict[str, Any] | None) -> None:
        super().__init__(context, event)
        self._ti, self._run, self._store = context["ti"], context["dag_run"], context.get("task_state_store")
        ti = self._ti
        # The start tells a run from a deleted one of the same id.
        instance = (ti.dag_id, ti.run_id, ti.task_id, ti.map_index, str(self._run.run_after))
        self._variable = f"{_KEY}.{hashlib.sha256(repr(instance).encode()).hexdigest()[:32]}"
        self._has_variable = False

    def load(self) -> RetryState:
        ti, saved = self._ti, None
        if self.resuming or ti.try_number > 1:
            stored = self._store.get(_KEY) if self._store is not None else None
            copy = json.loads(Variable.get(self._variable, "null"))
            if copy is not None:
                self._forget_at_end()
            saved = msgspec.convert(stored or copy, RetryState | None)
        tries = {"try_number": ti.try_number, "max_tries": ti.max_tries, "retries": self._task.retries or 0}
        self.state = saved if saved and self.resuming else resume(saved, **tries, clear_number=self._run.clear_number)
        return self.state

    def save(self, state: RetryState) -> None:
        value = msgspec.to_builtins(state)
        if self._store is None or state.windows or self._has_variable:
            _set_variable(self._variable, json.dumps(value), f"What a retry of {self._ti.task_id} must know.")
            self._forget_at_end()
        if self._store is not None:
            self._store.set(_KEY, value)
        self.state = state

    def _forget_at_end(self) -> None:
        """Callbacks run once Airflow has recorded the task's end. Until then there could still be a retry."""
        for name in () if self._has_variable else ("on_success_callback", "on_failure_callback", "on_skipped_callback"):
            setattr(self._task, name, [*getattr(self._task, name), self._forget])
        self._has_variable = True

    def _forget(self, context: Mapping[str, Any]) -> None:
        if not self.state.windows:
            Variable.delete(self._variable)


def airflow_id() -> str:
    """Tells this Airflow's pods from another's. Its addresses count too, since databases get copied."""
    if (own := Variable.get(_AIRFLOW_ID, None)) is None:
        Variable.set(_AIRFLOW_ID, own := uuid.uuid4().hex, "Marks the dbt pods that this Airflow makes.")
    addresses = [
        conf.get(*option, fallback="") for option in (("core", "execution_api_server_url"), ("api", "base_url"))
    ]
    return hashlib.sha256(repr((own, addresses)).encode()).hexdigest()[:16]


def _set_variable(name: str, text: str, description: str) -> None:
    Variable.set(name, text, description)
    if Variable.get(name, None) != text:  # Airflow only logs a write that failed
        problem = f"Airflow did not store the Variable {name}; check its API server and secrets backend."
        raise Failure(Kind.STOPPED, problem, retry=True)
