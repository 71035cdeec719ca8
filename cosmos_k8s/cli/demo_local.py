"""The demo without a cluster: dbt on this machine, DuckDB, and an Airflow that has no server."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cosmos_k8s.backends.local.environments import build_environment, usual_requirements
from cosmos_k8s.cli.demo_dag import CONN_ID, DAG_ID, SCHEMA, Warehouse, dag_source
from cosmos_k8s.image.programs import run
from cosmos_k8s.image.project import stage
from cosmos_k8s.sandbox.serverless import ServerlessRun
from cosmos_k8s.sandbox.system import Say
from cosmos_k8s.settings.config import ExecutionMode, SourceRenderingBehavior


@contextmanager
def local_run(
    project: Path, mode: ExecutionMode, warehouse: Warehouse | None, sources: SourceRenderingBehavior, say: Say
) -> Iterator[ServerlessRun]:
    """Start the run, on a copy of the project. Only dbt's environment is left afterwards."""
    with TemporaryDirectory() as scratch:
        home = Path(scratch)
        duckdb = {"conn_type": "duckdb", "host": str(home / "warehouse.duckdb")}
        warehouse = warehouse or Warehouse("duckdb", duckdb, SCHEMA, in_cluster=False)
        staged = stage(project, home / "dbt", {}, {})
        copy = home / "dbt" / staged.project
        packages = usual_requirements(warehouse.adapter)
        say(f"Finding or installing {' and '.join(packages)}, in an environment of their own")
        dbt = build_environment(packages, None)
        if staged.has_packages:
            run(dbt, "deps", "--project-dir", copy, "--profiles-dir", copy, env={"DO_NOT_TRACK": "1"})
        execution = {"dbt_executable_path": str(dbt)} if mode is ExecutionMode.LOCAL else {}
        source = dag_source({"dbt_project_path": str(copy)}, execution, warehouse, mode, sources)
        (home / "dags").mkdir()
        (home / f"dags/{DAG_ID}.py").write_text(source, encoding="utf-8")
        say("Running the DAG with `airflow dags test`")
        started = ServerlessRun(home, DAG_ID, {CONN_ID: warehouse.connection})
        try:
            yield started
        finally:
            started.process.terminate()
            try:
                started.process.wait(40)
            except subprocess.TimeoutExpired:
                started.process.kill()
