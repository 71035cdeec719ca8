"""Every way to launch dbt gives the same tables and the same results."""

import json
import tempfile

import pytest

from e2e.faults.support import APPENDS, HELD_APPEND, HELD_TABLE, TABLE, outcome, project, rows, task
from e2e.harness import wait_for
from e2e.harness.dbt import DBT
from e2e.harness.gate import Gate

FILES = project(
    doubled="{{ config(materialized='ephemeral') }} select id * 2 as id from {{ ref('numbers') }}",
    orders=APPENDS
    + "{{ config(schema='new') }} select id, '{{ env_var('TONE', '') }}'::text as tone from {{ ref('doubled') }}",
    # Its folder has the name of a model, which dbt's selectors do not tell apart.
    **{"orders/broken": TABLE + "select no_such_column from {{ ref('orders') }}"},
) | {
    "dbt_project.yml": "{name: shop, profile: shop, on-run-end: 'create table if not exists public.ended (x int)'}",
    "seeds/numbers.csv": "id\n1\n2\n",
    "tests/is_small.sql": "{{ config(severity='warn') }} select * from {{ ref('orders') }} where id > 2",
}
BEFORE = "import os, tempfile; os.environ.update(ENV); tempfile.tempdir = TEMP"
SETTINGS = """
project_config=ProjectConfig(FOLDER, manifest_path=MANIFEST),
execution_config=ExecutionConfig(image=IMAGE, **EXECUTION),
operator_args={"env_vars": {"TONE": "loud"}, **ARGS},
"""
LOCAL = {"execution_mode": "local", "dbt_executable_path": str(DBT)}


@pytest.fixture
def add_dag(airflow, cluster, new_warehouse, tmp_path):
    def add(image, execution, **operator_args):
        warehouse = new_warehouse()
        if not execution["execution_mode"].startswith("kubernetes"):
            warehouse.set_connection(host="127.0.0.1", port=warehouse.postgres.port)
        env = cluster.engine.env
        names = {"ENV": env, "FOLDER": str(image.project), "EXECUTION": execution, "ARGS": operator_args}
        return airflow.dbt_dag(image, warehouse, SETTINGS, BEFORE, TEMP=str(tmp_path), **names), warehouse

    return add


@pytest.fixture
def in_docker(images, cluster):
    """The image's own layers, from the node."""

    def load(image):
        with tempfile.NamedTemporaryFile() as archive:
            cluster.on_node("ctr", "--namespace=k8s.io", "images", "export", "/var/image.tar", image.tag)
            cluster.engine("cp", f"{cluster.node}:/var/image.tar", archive.name)
            cluster.engine("load", "--input", archive.name)
        return {"execution_mode": "docker", "docker_args": ["--network=host"]}

    return load


def results(run):
    summaries = filter(None, (run.xcom(task_id) for task_id in run.states()))
    found = (each for summary in summaries for each in summary["results"] if "operation." not in each["unique_id"])
    return {each["unique_id"]: (each["status"], each["rows_affected"], each["failures"]) for each in found}


def test_one_project_gives_the_same_in_all_five_modes_and_as_a_subprocess(add_dag, images, in_docker):
    image = images(FILES)
    ways = [
        {"execution_mode": "kubernetes"},
        {"execution_mode": "kubernetes", "invocation_mode": "subprocess"},
        {"execution_mode": "kubernetes_warm"},
        LOCAL,
        {"execution_mode": "virtualenv"},
        in_docker(image),
    ]
    started = [(dag.trigger(), warehouse) for dag, warehouse in (add_dag(image, way) for way in ways)]
    seen = [
        (run.wait("failed").states(), results(run), run.xcom(task("broken"))["failure"]["kind"], warehouse.tables())
        for run, warehouse in started
    ]
    for way, (run, _), each in zip(ways, started, seen, strict=True):
        assert each == seen[0], (way, run.describe())
    assert seen[0][1]["test.shop.is_small"] == ("warn", 1, 1)
    assert seen[0][3].keys() == {"analytics.numbers", "analytics_new.orders", "public.ended"}
    assert started[0][1].sql("select * from analytics_new.orders") == [(2, "loud"), (4, "loud")]
    assert {run.xcom(task("orders"))["parse"] for run, _ in started[2:]} == {"partial"}
    assert not {"target", "logs"} & {path.name for path in image.project.iterdir()}


@pytest.mark.parametrize(
    "way", ["local", *(pytest.param(it, marks=pytest.mark.slow) for it in ("subprocess", "docker"))]
)
def test_without_a_pod_a_query_is_cancelled_and_a_killed_workers_rows_are_appended_once(
    add_dag, images, in_docker, way, tmp_path
):
    image = images(project(cancelled=HELD_TABLE, adopted=HELD_APPEND))
    execution = in_docker(image) if way == "docker" else LOCAL | ({"invocation_mode": way} if way != "local" else {})
    dag, warehouse = add_dag(image, execution, retries=1, retry_delay=0)
    gate, run = Gate(warehouse), dag.trigger()
    gate.wait_for("cancelled", "adopted")
    query = gate.waiting("adopted")
    assert len(list(tmp_path.glob("cosmos-k8s-*"))) == 2
    run.mark(task("cancelled"))
    run.kill(task("adopted"))
    wait_for(lambda: not gate.waiting("cancelled"), "the cancelled query to end", 15)
    wait_for(lambda: outcome(run, "adopted")[:2] == ("running", 2), "the retry")
    assert gate.waiting() == query
    gate.open()
    run.wait("failed")
    assert (outcome(run, "adopted"), rows(warehouse, "adopted")) == (("success", 2, None), 1)
    wait_for(lambda: not list(tmp_path.glob("cosmos-k8s-*")), "the jobs' folders to be removed", 15)
    assert warehouse.password not in json.dumps([run.log(task_id) for task_id in ("prepare", task("cancelled"))])


def test_without_a_cluster_each_run_has_the_config_that_a_fresh_parse_gives(add_dag, images):
    model = "{{ config(materialized='table', meta={'at': run_started_at | string}) }}"
    model += "select '{{ model.config.meta.at }}' as parsed, '{{ run_started_at }}' as started"
    dag, warehouse = add_dag(images(project(stamped=model)), LOCAL)
    for _ in range(2):
        assert dag.trigger().wait("success").xcom(task("stamped"))["parse"] == "partial"
        assert warehouse.sql("select parsed = started from analytics.stamped") == [(True,)]
