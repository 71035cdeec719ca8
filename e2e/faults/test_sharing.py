"""DAGs share a table, and Airflows share a namespace."""

import os
from contextlib import ExitStack

from cosmos_k8s.sandbox.deployment import Deployment
from cosmos_k8s.sandbox.system import locked
from e2e.faults.support import APPENDS, HELD_TABLE, outcome, project, rows, task
from e2e.harness import wait_for
from e2e.harness.airflow import Airflow
from e2e.harness.dbt import DBT
from e2e.harness.gate import HELD
from e2e.harness.warehouse import Warehouse

# Two that run at once each find the table without the other's rows.
MISSING_ROWS = (
    APPENDS
    + f"select n from generate_series(1, 10) n, ({HELD}) held"
    + "{% if is_incremental() %} where n not in (table {{ this }}) {% endif %}"
)
STAND_ALONE = """
from airflow.sdk import DAG
from cosmos_k8s import *
with DAG(DAG_ID):
    profile = ProfileConfig(conn_id=CONN_ID, profile_args={"schema": "analytics"})
    DbtRunOperator(task_id=TASK_ID, select="orders", image=IMAGE, profile_config=profile)
"""


def assert_they_take_turns(first, others, warehouse, gate):
    warehouse.sql("create schema analytics; create table analytics.orders (n int)")
    runs = [first.trigger()]
    gate.wait_for("orders")
    runs += [dag.trigger() for dag in others]

    def are_waiting():
        return len(gate.waiting()) > 1 or all("only one" in run.log(task("orders"), 1) for run in runs[1:])

    wait_for(are_waiting, "the others to wait", interval=1)
    gate.open()
    for run in runs:
        run.wait("success")
    assert rows(warehouse, "orders") == 10


def test_dags_and_operators_in_both_pod_modes_take_turns_at_a_table(airflow, images, warehouse, kube, gate):
    image = images(project(orders=MISSING_ROWS))
    modes = [airflow.mode, "kubernetes", "kubernetes_warm"]
    first, *others = (airflow.dbt_dag(image, warehouse, MODE=mode) for mode in modes)
    others.append(airflow.dag(STAND_ALONE, IMAGE=image.tag, CONN_ID=warehouse.conn_id, TASK_ID=task("orders")))
    assert_they_take_turns(first, others, warehouse, gate)
    kube.assert_clean()


def test_dags_on_one_machine_take_turns_at_a_table(airflow, images, warehouse, gate):
    image = images(project(orders=MISSING_ROWS))
    warehouse.set_connection(host="127.0.0.1", port=warehouse.postgres.port)
    arguments = f"""project_config=ProjectConfig('{image.project}', manifest_path=MANIFEST),
        execution_config=ExecutionConfig(dbt_executable_path='{DBT}')"""
    first, second = (airflow.dbt_dag(image, warehouse, arguments, MODE="local") for _ in range(2))
    assert_they_take_turns(first, [second], warehouse, gate)


def test_two_airflows_in_one_namespace_leave_each_others_pods_alone(airflow, images, postgres, warehouse, kube, gate):
    deployment, image = Deployment(postgres, f"run-other{os.getpid()}"), images(project(orders=HELD_TABLE))
    with locked(deployment.name), ExitStack() as stack:
        stack.callback(deployment.remove)
        ours = airflow.dbt_dag(image, warehouse).trigger(dag_run_id="same")
        other = Airflow(deployment, deployment.start("api-server", "scheduler", "dag-processor"), "", airflow.mode)
        extra = {"kube_config_path": str(airflow.server.kubeconfig), "namespace": kube.namespace}
        other.set_connection("kubernetes_default", "kubernetes", extra)
        elsewhere = Warehouse(postgres, other.api, f"{deployment.name}_warehouse", "password")
        gate.wait_for("orders")
        query = gate.waiting()
        other.dbt_dag(image, elsewhere, dag_id=ours.dag_id).trigger(dag_run_id="same").wait("success")
    assert gate.waiting() == query
    gate.open()
    assert outcome(ours.wait("success"), "orders") == ("success", 1, None)
    kube.assert_clean()
