"""What Airflow gives a task, for code that runs outside one. Importing this does not import Airflow."""

import os
from datetime import datetime
from types import SimpleNamespace
from typing import Any

from cosmos_k8s.errors import ConfigError


def enter_airflow() -> None:
    """Call before Airflow is imported: it then reads connections from its database, and keeps quiet."""
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"  # without it, a connection is reported as not found
    os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "CRITICAL"


def sample_context(dag: Any, now: datetime, run_id: str) -> dict[str, Any]:
    """Return what the templates of a manual run can read, less the task and its instance."""
    try:
        from airflow.sdk.execution_time import macros
        from airflow.sdk.execution_time.context import ConnectionAccessor, VariableAccessor
    except ImportError as error:
        raise ConfigError(f"Templates cannot be rendered outside a task: {error}. Upgrade cosmos-k8s.") from None
    times = dict.fromkeys(("logical_date", "data_interval_start", "data_interval_end"), now)
    return times | {
        "dag": dag,
        "run_id": run_id,
        "dag_run": SimpleNamespace(run_id=run_id, run_type="manual", run_after=now, conf={}, clear_number=0, **times),
        "params": dag.params.dump() if dag else {},
        "var": {"value": VariableAccessor(deserialize_json=False), "json": VariableAccessor(deserialize_json=True)},
        "conn": ConnectionAccessor(),
        "macros": macros,
        "ds": f"{now:%Y-%m-%d}",
        "ds_nodash": f"{now:%Y%m%d}",
        "ts": now.isoformat(),
        "ts_nodash": f"{now:%Y%m%dT%H%M%S}",
        "ts_nodash_with_tz": f"{now:%Y%m%dT%H%M%S%z}",
    }


def stored_xcom(row: Any) -> Any:
    """Return the value of an XCom's row, through the backend that Airflow is set to use."""
    from airflow.configuration import conf
    from airflow.sdk.bases.xcom import BaseXCom

    return (conf.getimport("core", "xcom_backend") or BaseXCom).deserialize_value(row)
