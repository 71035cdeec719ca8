"""A DAG run by `airflow dags test` on SQLite: real Airflow, with no server."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from cosmos_k8s.sandbox.server import neutral_environment
from cosmos_k8s.sandbox.system import SandboxError, tail


class ServerlessRun:
    """It answers as DagRun does. `home` has the DAG's file under dags/."""

    def __init__(self, home: Path, dag_id: str, connections: dict[str, dict[str, Any]]) -> None:
        self._home, self.dag_id = home, dag_id
        self.environment = neutral_environment() | {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__DAG_DISCOVERY_SAFE_MODE": "False",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "900",  # the first load may install dbt
            **{f"AIRFLOW_CONN_{name.upper()}": json.dumps(fields) for name, fields in connections.items()},
        }
        if not (home / "airflow.db").exists() and self._airflow("db", "migrate").wait():
            raise SandboxError(f"Airflow could not create its tables:\n{tail(self.log())}")
        self._earlier = self._sql("select coalesce(max(id), 0) as id from dag_run")[0]["id"]

    def start(self, *options: str) -> "ServerlessRun":
        self.process = self._airflow("dags", "test", self.dag_id, *options)
        return self

    @property
    def state(self) -> str:
        if self.process.poll() is None:
            return "running"
        if not (runs := self._sql("select state from dag_run where id > ?", self._earlier)):
            raise SandboxError(f"Airflow could not run the DAG:\n{tail(self.log())}")
        return "success" if runs[-1]["state"] == "success" else "failed"

    def tasks(self) -> dict[str, dict[str, Any]]:
        columns = "task_id, t.state, t.start_date, t.end_date, duration, try_number"
        query = f"select {columns} from task_instance t join dag_run r using (dag_id, run_id) where r.id > ?"
        return {row["task_id"]: row for row in self._sql(query, self._earlier)}

    def xcom(self, task_id: str) -> Any:
        query = "select value from xcom where key = 'dbt_results' and task_id = ? and dag_run_id > ?"
        return next((json.loads(row["value"]) for row in self._sql(query, task_id, self._earlier)), None)

    def log(self, task_id: str = "") -> str:
        """All tasks log to one place."""
        return (self._home / "log").read_text(errors="replace")

    def _airflow(self, *arguments: str) -> "subprocess.Popen[bytes]":
        with (self._home / "log").open("wb") as log:
            command = [sys.executable, "-m", "airflow", *arguments]
            return subprocess.Popen(command, env=self.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _sql(self, query: str, *values: object) -> list[dict[str, Any]]:
        with closing(sqlite3.connect(self._home / "airflow.db", timeout=60)) as database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute(query, values)]
