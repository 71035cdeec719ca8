"""The part of Airflow's REST API that it takes to add a DAG, run it and read what happened."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import httpx

from cosmos_k8s.sandbox.server import AirflowServer
from cosmos_k8s.sandbox.system import SandboxError, wait_for

# The final states of a task or a run.
ENDED = ("success", "failed", "skipped", "upstream_failed")


class AirflowApi:
    def __init__(self, server: AirflowServer) -> None:
        """Wait for the API server, and log in."""
        self.server = server
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{server.port}", timeout=60, trust_env=False)
        self.http.headers["Authorization"] = f"Bearer {wait_for(self._token, 'Airflow to start', timeout=240)}"

    def _token(self) -> str | None:
        self.server.check()
        try:
            response = self.http.post("/auth/token", json={"username": "admin", "password": self.server.password})
        except httpx.TransportError:
            return None
        return str(response.raise_for_status().json()["access_token"])

    def call(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        """Call /api/v2/`path`. What is not there reads as None."""
        response = self.http.request(method, f"/api/v2/{path}", json=body, params=query)
        if response.status_code == 404 and method in ("GET", "DELETE"):
            return None
        if response.is_error:
            raise SandboxError(f"Airflow answered {method} {path} with {response.status_code}: {response.text}")
        return response.json() if response.content else None

    def list_all(self, path: str, key: str, **query: Any) -> list[Any]:
        items: list[Any] = []
        while True:
            page = self.call("GET", path, limit=100, offset=len(items), order_by="id", **query)
            items += page[key]
            if not page[key] or len(items) >= page["total_entries"]:
                return items

    def set_connection(
        self, conn_id: str, conn_type: str, extra: Mapping[str, Any] | None = None, **fields: Any
    ) -> None:
        """Create or replace a connection. The fields are host, port, login, password and schema."""
        body = {"connection_id": conn_id, "conn_type": conn_type, "extra": json.dumps(extra or {}), **fields}
        self.call("DELETE", f"connections/{conn_id}")
        self.call("POST", "connections", body)

    def add_dag(self, dag_id: str, source: str) -> None:
        """Write the DAG's file, and wait until Airflow has parsed this version of it."""
        file, written = f"{dag_id}.py", datetime.now(UTC)
        self.server.write_dag(file, source)

        def is_new(moment: str | None) -> bool:
            return moment is not None and datetime.fromisoformat(moment) > written

        def parsed() -> bool:
            self.server.check()
            dag = self.call("GET", f"dags/{dag_id}")
            for error in self.list_all("importErrors", "import_errors"):
                if error["filename"] == file and is_new(error["timestamp"]):
                    raise SandboxError(f"Airflow cannot import {file}:\n{error['stack_trace']}")
            return bool(dag and is_new(dag["last_parsed_time"]) and not dag["has_import_errors"])

        wait_for(parsed, f"Airflow to find the DAG {dag_id!r} in {file}", interval=0.4)

    def trigger(self, dag_id: str, conf: Mapping[str, Any] | None = None, **fields: Any) -> "DagRun":
        body = {"logical_date": None, "conf": conf or {}, **fields}
        return DagRun(self, dag_id, self.call("POST", f"dags/{dag_id}/dagRuns", body)["dag_run_id"])


@dataclass(frozen=True)
class DagRun:
    api: AirflowApi
    dag_id: str
    run_id: str

    @property
    def path(self) -> str:
        return f"dags/{self.dag_id}/dagRuns/{quote(self.run_id)}"

    @property
    def state(self) -> str:
        self.api.server.check()
        return str(self.api.call("GET", self.path)["state"])

    def tasks(self) -> dict[str, dict[str, Any]]:
        return {task["task_id"]: task for task in self.api.list_all(f"{self.path}/taskInstances", "task_instances")}

    def task(self, task_id: str) -> Any:
        return self.api.call("GET", f"{self.path}/taskInstances/{quote(task_id)}")

    def xcom(self, task_id: str, key: str = "dbt_results") -> Any:
        entry = self.api.call("GET", f"{self.path}/taskInstances/{quote(task_id)}/xcomEntries/{key}")
        return entry and entry["value"]

    def log(self, task_id: str, try_number: int | None = None) -> str:
        """Return the messages of a try, by default the latest, with those of the exceptions that it logged."""
        number = try_number or self.task(task_id)["try_number"]
        found = self.api.call("GET", f"{self.path}/taskInstances/{quote(task_id)}/logs/{number}", full_content=True)
        lines = []
        for entry in found["content"] if found else ():
            lines.append(entry["event"])
            lines += [f"{error['exc_type']}: {error['exc_value']}" for error in entry.get("error_detail") or ()]
        return "\n".join(lines)
