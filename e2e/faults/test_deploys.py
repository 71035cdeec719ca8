"""A deploy or a person's clear comes in the middle of a run, or after it."""

import json
from datetime import UTC, datetime, timedelta

from e2e.faults.support import HELD_TABLE, TABLE, project, rows, task

FIRST_VERSION = TABLE + "select 1 as version from {{ ref('first') }}"
SECOND_VERSION = FIRST_VERSION.replace("1", "2")
EVENTS = """{{ config(materialized='incremental', incremental_strategy='microbatch', unique_key='day', batch_size='day',
                      begin='BEGIN', event_time='day') }}
select day, 1 / by as x from public.days
where day = '{{ model.batch.event_time_start.date() if model.batch else "BEGIN" }}'"""
AUDIT = "insert into public.ends (statuses) values ('{{ results | map(attribute='status') | sort | join(' ') }}')"


def test_a_run_keeps_to_its_image_and_project_until_a_person_clears_it(airflow, images, warehouse, kube, gate):
    old = images(project(first=HELD_TABLE, second=FIRST_VERSION))
    added = {"tests/new.sql": "select * from {{ ref('second') }} where version <> 2"}
    third = TABLE + "select * from {{ ref('second') }}"
    new = images(project(first=HELD_TABLE, second=SECOND_VERSION, third=third) | added)
    run = airflow.dbt_dag(old, warehouse).trigger()
    gate.wait_for("first")
    airflow.dbt_dag(new, warehouse, dag_id=run.dag_id)
    gate.open()
    run.wait("success")
    assert warehouse.sql("select version from analytics.second") == [(1,)]
    assert warehouse.tables().keys() == {"analytics.first", "analytics.second"}

    run.clear(task("second"), run_on_latest_version=True).wait("success")
    assert warehouse.sql("select version from analytics.second") == [(2,)]
    kube.assert_clean()


def test_a_run_from_which_a_deploy_removes_a_model_is_not_green(airflow, images, warehouse, gate):
    def reading(parent):
        return TABLE + f"select * from {{{{ ref('{parent}') }}}}"

    old = images(project(first=HELD_TABLE, second=FIRST_VERSION, last=reading("second")))
    new = images(project(first=HELD_TABLE, renamed=SECOND_VERSION, last=reading("renamed")))
    warehouse.sql("create schema analytics; create table analytics.second as select 0 as version")
    run = airflow.dbt_dag(old, warehouse).trigger()
    gate.wait_for("first")
    airflow.dbt_dag(new, warehouse, dag_id=run.dag_id)
    gate.open()
    run.wait("failed")
    assert f"has not built {task('second')}" in run.log(task("last"))
    assert f"A deploy removed the task {task('second')}" in run.log("finish")
    assert warehouse.tables().keys() == {"analytics.first", "analytics.second"}


def test_a_cleared_microbatch_model_fills_the_batch_that_failed(airflow, images, warehouse):
    begin = (datetime.now(UTC) - timedelta(days=5)).date()
    days = "select %s::date + n as day, (n <> 1)::int as by from generate_series(0, 5) n"
    warehouse.sql(f"create table public.days as {days}", begin)
    run = airflow.dbt_dag(images(project(events=EVENTS.replace("BEGIN", str(begin)))), warehouse).trigger()
    run.wait("failed")
    assert rows(warehouse, "events") == 5
    warehouse.sql("update public.days set by = 1")
    run.clear(task("events")).wait("success")
    assert rows(warehouse, "events") == 6
    assert not [each for each in airflow.api.call("GET", "variables")["variables"] if "events" in each["description"]]


def test_the_end_hook_and_the_stored_results_follow_any_clear(airflow, images, warehouse, kube, tmp_path):
    files = project(
        broken=TABLE + "select no_such_column as x",
        middle="{{ config(materialized='ephemeral') }} select x from {{ ref('broken') }}",
        child=TABLE + "select x from {{ ref('middle') }}",
    ) | {"dbt_project.yml": json.dumps({"name": "shop", "profile": "shop", "on-run-end": AUDIT})}
    warehouse.sql("create table public.ends (n serial, statuses text)")
    arguments = f"execution_config=ExecutionConfig(image=IMAGE, artifact_store='{tmp_path}')"
    run = airflow.dbt_dag(images(files), warehouse, arguments).trigger()
    fixed = images(files | project(broken=TABLE + "select 1 as x"))
    run.wait("failed")

    def ends():
        return [statuses for (statuses,) in warehouse.sql("select statuses from public.ends order by n")]

    airflow.dbt_dag(fixed, warehouse, arguments, dag_id=run.dag_id)
    run.clear(task("broken"), only_failed=True, run_on_latest_version=True).wait("success")
    assert run.task("finish")["try_number"] == 1
    assert ends() == ["error skipped", "success success"]
    (stored,) = tmp_path.glob("v1/*/run_id=*/run_results.json")
    assert {row["status"] for row in json.loads(stored.read_text())["results"]} == {"success"}

    # The run stays green, and a rebuilt table has lost what the hook had granted on it.
    run.clear(task("broken"), downstream=False).wait("success")
    assert ends()[2:] == ["success success"]
    kube.assert_clean()
