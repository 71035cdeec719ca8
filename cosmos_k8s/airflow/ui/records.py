"""Reads a DAG run from Airflow's database, for its report. Tasks cannot: it is for the API server and the command."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
from airflow.models.dagbag import DBDagBag
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from kubernetes.utils import parse_quantity
from sqlalchemy import select

from cosmos_k8s.airflow.compat.context import stored_xcom
from cosmos_k8s.airflow.task.prepared import RESULTS, STORE_ERROR
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.execution.results import NodeResult
from cosmos_k8s.report.timeline import RunRecord, TaskRecord, Usage


def read_run(dag_id: str, run_id: str | None) -> RunRecord:
    """By default, the latest that has started."""
    with create_session(scoped=False) as session:
        which = DagRun.run_id == run_id if run_id else DagRun.start_date.is_not(None)
        run = session.scalar(
            select(DagRun).where(DagRun.dag_id == dag_id, which).order_by(DagRun.start_date.desc()).limit(1)
        )
        if run is None:
            wanted = f"run {run_id!r}" if run_id else "run that has started"
            raise ConfigError(f"Airflow has no {wanted} of a DAG {dag_id!r}; `airflow dags list-runs` lists them.")
        dag = DBDagBag(load_op_links=False).get_dag_for_run(run, session)
        tasks: Mapping[str, Any] = dag.task_dict if dag else {}

        x, ti = XComModel, TaskInstance
        pushed = select(x.task_id, x.map_index, x.key, x.value)
        pushed = pushed.where(x.dag_id == dag_id, x.run_id == run.run_id, x.key.in_((RESULTS, STORE_ERROR)))
        xcoms = {(row.task_id, row.map_index, row.key): _value(row) for row in session.execute(pushed)}
        tried = select(ti.task_id, ti.map_index, ti.state, ti.try_number, ti.start_date, ti.end_date)
        instances = session.execute(tried.where(ti.dag_id == dag_id, ti.run_id == run.run_id).order_by(ti.task_id))
        records = [_task(row, tasks.get(row.task_id), xcoms) for row in instances]
        now = datetime.now(UTC)
        return RunRecord(dag_id, run.run_id, str(run.state), run.start_date or now, run.end_date or now, records)


def _value(row: Any) -> Any:
    """A custom XCom backend keeps only a reference in the database."""
    return row.value if isinstance(row.value, dict) else stored_xcom(row)


def _task(row: Any, task: Any, xcoms: Mapping[tuple[str, int, str], Any]) -> TaskRecord:
    # A cleared task keeps its last try's times and XCom until it runs again.
    summary = (xcoms.get((row.task_id, row.map_index, RESULTS)) if row.state else None) or {}
    return TaskRecord(
        task_id=row.task_id,
        map_index=row.map_index,
        state=row.state,
        tries=row.try_number,
        upstream=sorted(getattr(task, "upstream_task_ids", ())),
        started=row.start_date if row.state else None,
        ended=row.end_date,
        description=getattr(task, "doc_md", None) or "",
        results=msgspec.convert(summary.get("results", ()), list[NodeResult]),
        failure=summary.get("failure"),
        store_error=xcoms.get((row.task_id, row.map_index, STORE_ERROR)),
        usage=_usage(summary["usage"]) if summary else None,
        is_node=getattr(task, "task_type", None) == "DbtNodeOperator",
    )


def _usage(usage: Mapping[str, Any]) -> Usage:
    requests, limits = (
        {name: float(parse_quantity(text)) for name, text in usage.get(side, {}).items()}
        for side in ("requests", "limits")
    )
    seconds = usage.get("seconds", 0)
    cpu = usage["cpu_seconds"] / seconds if seconds else None
    return Usage(usage.get("peak_memory_bytes"), cpu, seconds, requests, limits, usage.get("shared", False))
