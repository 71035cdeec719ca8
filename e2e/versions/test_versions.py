"""`make oldest` runs these on the oldest supported Airflow: what differs there, with each supported dbt."""

import signal

import pytest

from cosmos_k8s.sandbox.cluster import Cluster
from cosmos_k8s.sandbox.deployment import ensure_cluster
from e2e.faults.support import APPENDS, TABLE, make_dag, outcome, project, rows, task
from e2e.harness import CLUSTER, wait_for
from e2e.harness.gate import HELD, Gate
from e2e.harness.images import Images

VERSIONS = ("1.10", "1.11", "1.12")
FILES = project(
    held=APPENDS + "select 1 as x", child=TABLE + "select x, '{{ dbt_version }}' as dbt from {{ ref('held') }}"
)
FILES["tests/filled.sql"] = f"select * from {{{{ ref('held') }}}} where x not in ({HELD})"


@pytest.fixture(scope="session", autouse=True)
def by_version(engine):
    """Building downloads, so it comes before the fixtures that join the cluster's network."""
    engine.start(print)
    ensure_cluster(cluster := Cluster(engine, CLUSTER), print)
    return {version: Images(cluster, version) for version in VERSIONS}


@pytest.mark.parametrize(
    ("version", "mode", "deferrable"),
    [("1.10", "kubernetes_warm", False), ("1.11", "kubernetes", True), ("1.12", "kubernetes_warm", False)],
)
def test_a_task_that_is_cut_off_in_its_test_appends_once_and_the_next_run_builds_nothing(
    airflow, by_version, warehouse, kube, tmp_path, version, mode, deferrable
):
    gate = Gate(warehouse)
    arguments = f"execution_config=ExecutionConfig(image=IMAGE, execution_mode={mode!r}, artifact_store='{tmp_path}')"
    arguments += ", render_config=RenderConfig(state_select=['state:modified+', 'source_status:fresher+'])"
    dag = make_dag(airflow, by_version[version](FILES), warehouse, arguments, deferrable=deferrable)
    run = dag.trigger()
    first = wait_for(gate.waiting, "the test to start")
    if deferrable:
        run.wait_task(task("held"), "deferred")
    else:
        run.kill(task("held"), signal.SIGTERM)  # Airflow 3.1.0 does not retry after a SIGKILL
        wait_for(lambda: set(gate.waiting()) - set(first), "the retry's test", 60)
    gate.open()
    run.wait("success")
    assert (outcome(run, "held"), rows(warehouse, "held")) == (("success", 1 if deferrable else 2, None), 1)
    assert warehouse.sql("select left(dbt, 4) from analytics.child") == [(version,)]
    assert dag.trigger().wait("success").task(task("held"))["state"] == "skipped"
    assert [each["key"] for each in airflow.api.call("GET", "variables")["variables"]] == ["cosmos_k8s.airflow_id"]
    kube.assert_clean()
