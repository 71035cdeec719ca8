"""A DAG run by `airflow dags test` on SQLite: real Airflow, with no server."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from cosmos_k8s.image.programs import tail
from cosmos_k8s.sandbox.server import create_tables, neutral_environment
from cosmos_k8s.sandbox.system import SandboxError

# Airflow's releases keep XCom in different tables.
_READ = """
import sys, msgspec
from cosmos_k8s.airflow.ui.records import read_run
print(msgspec.json.encode(read_run(sys.argv[1], None).tasks, enc_hook=str).decode())
"""


class ServerlessRun:
    """It starts when it is made, and answers as DagRun does. `home` has the DAG's file under dags/."""

    def __init__(self, home: Path, dag_id: str, connections: dict[str, dict[str, Any]]) -> None:
        self._home, self.dag_id = home, dag_id
        self.environment = neutral_environment() | {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__DAG_DISCOVERY_SAFE_MODE": "False",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "900",  # the first load may install dbt
            **{f"AIRFLOW_CONN_{name.upper()}": json.dumps(fields) for name, fields in connections.items()},
        }
        create_tables(self.environment)
        with (home / "log").open("wb") as log:
            command = [sys.executable, "-m", "airflow", "dags", "test", dag_id]
            self.process = subprocess.Popen(
                command, env=self.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    @property
    def state(self) -> str:
        if self.process.poll() is None:
            return "running"
        if not (runs := self._sql("select state from dag_run")):
            raise SandboxError(f"Airflow could not run the DAG:\n{tail(self.log())}")
        return "success" if runs[-1]["state"] == "success" else "failed"

    def tasks(self) -> dict[str, dict[str, Any]]:
        query = "select task_id, state, start_date, end_date, duration from task_instance order by try_number"
        return {row["task_id"]: row for row in self._sql(query)}

    def xcom(self, task_id: str) -> Any:
        """Once the run has ended."""
        return self._summaries[task_id]

    @cached_property
    def _summaries(self) -> dict[str, Any]:
        output = subprocess.check_output([sys.executable, "-c", _READ, self.dag_id], env=self.environment)
        return {task["task_id"]: task for task in json.loads(output.splitlines()[-1])}

    def log(self, task_id: str = "") -> str:
        """All tasks log to one place."""
        return (self._home / "log").read_text(errors="replace")

    def _sql(self, query: str) -> list[dict[str, Any]]:
        with closing(sqlite3.connect(self._home / "airflow.db", timeout=60)) as database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute(query)]
