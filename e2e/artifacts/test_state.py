"""Runs that build only what changed, with the state in a folder and on an S3 server."""

import json
import subprocess
from contextlib import nullcontext

import pytest

from e2e.faults.support import APPENDS, TABLE, project, rows, task
from e2e.harness.dbt import DBT
from e2e.harness.gate import HELD, Gate

SOURCES = """
sources:
  - name: raw
    schema: public
    config: {loaded_at_field: at, freshness: {error_after: {count: 1, period: hour}}}
    tables: [{name: orders}, {name: people}]
"""
MODELS = project(
    orders=TABLE + "select count(*) as n from {{ source('raw', 'orders') }}",
    totals=TABLE + "select n from {{ ref('orders') }}",
    people=TABLE + "select 1 / (select by from public.divisor) as n from {{ source('raw', 'people') }}",
    greetings=TABLE + "select n from {{ ref('people') }}",
) | {"models/sources.yml": SOURCES}
EVERYTHING = {"orders", "totals", "people", "greetings"}
# The sources are stale, which is no reason to stop.
TABLES = """
create table orders as select now() - interval '1 day' as at; create table people as table orders;
create table divisor as select 1 as by
"""
SELECT = ["state:modified+", "source_status:fresher+"]
VALIDATE = """
import json, sys
from dbt.artifacts.schemas.freshness import FreshnessExecutionResultArtifact as Sources
from dbt.artifacts.schemas.run import RunResultsArtifact as Results
for name, kind in (("run_results", Results), ("sources", Sources)):
    kind.validate(json.load(open(f"{sys.argv[1]}/{name}.json")))
"""


def settings(store=None, **render):
    execution = {"artifact_store": "s3://bucket/dbt", "artifact_store_conn_id": "seaweed"} if store == "s3" else {}
    return f"execution_config=ExecutionConfig(image=IMAGE, **{execution}), render_config=RenderConfig(**{render})"


def ran(run):
    """The models that got a pod, or a job in one."""
    names = {name for name in EVERYTHING if run.xcom(task(name), "pod_name")}
    assert {run.task(task(name))["state"] for name in EVERYTHING - names} <= {"skipped", "upstream_failed"}
    return names


@pytest.mark.parametrize("store", ["s3", pytest.param("folder", marks=pytest.mark.slow)])
def test_only_what_changed_or_was_missed_is_built(airflow, images, warehouse, kube, s3, store, tmp_path):
    warehouse.sql(TABLES)
    image, arguments = images(MODELS), settings(store, state_select=SELECT)
    changed = images(MODELS, {"models/people.sql": MODELS["models/people.sql"] + " where true"})
    with s3.running() if store == "s3" else nullcontext():
        dag = airflow.dbt_dag(image, warehouse, arguments)
        assert ran(dag.trigger().wait("success")) == EVERYTHING

        warehouse.sql("insert into orders values (now())")
        before = len(kube.pods())
        assert ran(dag.trigger().wait("success")) == {"orders", "totals"}
        assert len(kube.pods()) - before == (1 if airflow.warm else 3)
        assert warehouse.sql("select n from analytics.totals") == [(2,)]

        warehouse.sql("update divisor set by = 0")
        airflow.dbt_dag(changed, warehouse, arguments, dag_id=dag.dag_id)
        failed = dag.trigger().wait("failed")
        assert (ran(failed), failed.task(task("greetings"))["state"]) == ({"people"}, "upstream_failed")

        warehouse.sql("update divisor set by = -1")
        assert ran(dag.trigger().wait("success")) == {"people", "greetings"}
        assert warehouse.sql("select n from analytics.greetings") == [(-1,)]
        assert ran(dag.trigger().wait("success")) == set()

        path = f"v1/dag_id={dag.dag_id}/run_id={failed.run_id}"
        folder = tmp_path / "state" if store == "s3" else airflow.home / "store" / path
        if store == "s3":
            s3.download(f"bucket/dbt/{path}", folder)
    kube.assert_clean()

    subprocess.run([DBT.with_name("python"), "-c", VALIDATE, folder], check=True)
    merged = {row["unique_id"]: row for row in json.loads((folder / "run_results.json").read_text())["results"]}
    assert merged["model.shop.people"]["compiled_code"].endswith("where true")
    assert len(json.loads((folder / "sources.json").read_text())["results"]) == 2
    assert (folder / f"task_id={task('people')}/attempt=1/run_results.json").exists()
    listed = warehouse.dbt(image, "ls", "--quiet", "--state", folder, "--select", "result:skipped state:modified.body")
    assert listed.split() == ["shop.greetings", "shop.people"]


@pytest.mark.slow
def test_what_was_left_out_cleared_built_with_other_vars_or_moved_is_built_again(airflow, images, warehouse):
    warehouse.sql(TABLES)
    image, arguments = images(MODELS), settings(state_select=["state:modified+"])
    dag = airflow.dbt_dag(image, warehouse, arguments)
    first = dag.trigger().wait("success")
    # As if the store had been down when finish ran.
    (airflow.home / f"store/v1/dag_id={dag.dag_id}/run_id={first.run_id}/run_results.json").unlink()
    assert ran(dag.trigger().wait("success")) == set()

    first.clear(task("orders"), downstream=False).wait("success")
    assert ran(dag.trigger({"exclude": "orders"}).wait("success")) == {"totals"}
    # totals was built, but from a parent that is still out of date.
    assert ran(dag.trigger().wait("success")) == {"orders", "totals"}
    assert ran(dag.trigger({"select": "people", "vars": {"day": 1}}).wait("success")) == {"people"}
    assert ran(dag.trigger().wait("success")) == {"people", "greetings"}
    assert ran(dag.trigger({"select": "greetings"}).wait("success")) == {"greetings"}
    moved = ', profile_config=ProfileConfig(conn_id=CONN_ID, profile_args={"schema": "moved"})'
    airflow.dbt_dag(image, warehouse, arguments + moved, dag_id=dag.dag_id)
    assert ran(dag.trigger().wait("success")) == EVERYTHING


def test_a_table_that_overlapping_runs_built_is_built_again(airflow, images, warehouse):
    image = images(project(people=TABLE + f"select {{{{ var('n', 1) }}}} as n from ({HELD}) as gate"))
    arguments = settings(state_select=["state:modified+"])
    dag = airflow.dbt_dag(image, warehouse, f"{arguments}, max_active_runs=2")
    gate = Gate(warehouse)
    trial = dag.trigger({"vars": {"n": 2}})
    gate.wait_for("people")
    # This run sees the trial's write begun and not ended, so it cannot know which of the two builds is the last.
    overlapping = dag.trigger()
    overlapping.wait_task("prepare", "success")
    gate.open()
    for run in (trial, overlapping):
        run.wait("success")
    states = [dag.trigger().wait("success").task(task("people"))["state"] for _ in range(2)]
    assert (states, warehouse.sql("select n from analytics.people")) == (["success", "skipped"], [(1,)])


def test_a_branch_is_built_in_its_own_schema_and_defers_to_production(airflow, images, warehouse):
    warehouse.sql(TABLES + "; create schema branch; create table branch.people as select 99 as n")
    production = airflow.dbt_dag(images(MODELS), warehouse).trigger()
    branch = images(MODELS, {"models/greetings.sql": TABLE + "select n + 1 as n from {{ ref('people') }}"})
    arguments = settings(state_select=["state:modified+"], state_from=production.dag_id)
    arguments += ', profile_config=ProfileConfig(conn_id=CONN_ID, profile_args={"schema": "branch"})'
    dag = airflow.dbt_dag(branch, warehouse, arguments)
    production.wait("success")
    assert ran(dag.trigger().wait("success")) == {"greetings"}
    assert warehouse.sql("select * from branch.greetings, analytics.greetings") == [(2, 1)]


@pytest.mark.slow
def test_a_store_that_is_down_reruns_nothing_and_is_reported(airflow, images, warehouse, s3, tmp_path):
    image = images(project(orders=APPENDS + "select 1 as x"))
    more = ", operator_args={'retries': 1, 'retry_delay': 0}, on_warning_callback=note"
    before = "def note(context): open(NOTE, 'a').write(repr(context['test_names']))"
    run = airflow.dbt_dag(image, warehouse, settings("s3") + more, before, NOTE=str(tmp_path / "note")).trigger()
    needs_state = airflow.dbt_dag(image, warehouse, settings("s3", state_select=SELECT)).trigger()
    run.wait("success")
    assert (rows(warehouse, "orders"), run.task(task("orders"))["try_number"]) == (1, 1)
    for task_id in ("prepare", task("orders"), "finish"):
        assert "The artifact store s3://bucket/dbt could not be" in run.xcom(task_id, "dbt_store_error")
    assert (tmp_path / "note").read_text() == "['artifact store']"
    assert "The artifact store s3://bucket/dbt could not be read" in needs_state.wait("failed").log("prepare")
    assert rows(warehouse, "orders") == 1
