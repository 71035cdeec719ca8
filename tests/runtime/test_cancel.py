"""No query outlives a stopped job unknown, and no retry builds beside one. Also what the adapter makes of a target."""

import json
import signal

import pytest

from cosmos_k8s.execution.verdict import judge
from cosmos_k8s.profiles import warehouses
from cosmos_k8s.protocol.requests import BuildNodes, RunCommand
from tests.runtime.postgres import wait_for

A = "model.shop.a"
BUILD, OPERATION = BuildNodes(nodes=[A], hooks=True), RunCommand(command=["run-operation", "wait"])
TASK = {"airflow_dag_id": "shop", "airflow_task_id": "a", "airflow_run_id": "1"}
SINCE = "2026-01-01T00:00:00+00:00"
SLEEP = "select pg_sleep(300)"
WAIT = {"macros/wait.sql": f"{{% macro wait() %}}{{% do run_query('select 1; {SLEEP}') %}}{{% endmacro %}}"}


def connect(project, **target):
    project.profile = {"profiles.yml": json.dumps({"shop": {"outputs": {"prod": {"schema": "s"} | target}}}).encode()}


def send(number, when):
    def meanwhile(runner):
        wait_for(lambda: when() or runner.poll() is not None)
        assert runner.poll() is None, runner.stdout.read().decode()
        runner.send_signal(number)

    return meanwhile


@pytest.fixture(autouse=True)
def no_sleepers(postgres):
    yield
    postgres.sql("select pg_terminate_backend(pid, 5000) from pg_stat_activity where usename = 'dbt'")


def test_a_retry_ends_the_killed_jobs_query_before_its_first_hook_and_leaves_another_tasks(project, postgres):
    connect(project, type="postgres", role="builder", **postgres.target)
    settings = "name: shop\nprofile: shop\nquery-comment: null\n"
    project.write(WAIT | {"dbt_project.yml": settings, "models/a.sql": "select 1 as x"})
    project.run(OPERATION, trace=TASK | {"airflow_task_id": "b"}, meanwhile=send(signal.SIGKILL, postgres.sleepers))
    other = postgres.sleepers()
    project.run(OPERATION, trace=TASK, meanwhile=send(signal.SIGKILL, lambda: postgres.sleepers() - other))
    assert len(postgres.sleepers()) == 2

    hook = "set role none; create temp table t as select 1 / (2 - count(*)) from pg_stat_activity where wait_event"
    project.write({"dbt_project.yml": f"{settings}on-run-start: {hook} = 'PgSleep'; set role builder"})
    report = project.run(BUILD, trace=TASK, unconfirmed_since=SINCE)
    assert (report.end.exit_code, report.end.queries_ended) == (0, True), project.log
    assert postgres.sleepers() == other


@pytest.mark.parametrize("where", ["model", "hook"])
def test_a_stop_ends_the_query_even_under_a_role_that_may_not_signal_it(project, postgres, where):
    connect(project, type="postgres", role="builder", **postgres.target)
    project.write({"models/a.sql": f"{{{{ config(materialized='table') }}}} select 1 as x from ({SLEEP}) s"})
    if where == "hook":
        project.write({"dbt_project.yml": f"{{name: shop, profile: shop, on-run-start: {SLEEP}}}"})
    report = project.run(BUILD, trace=TASK, meanwhile=send(signal.SIGTERM, postgres.sleepers))
    assert (report.end.stopped, report.end.queries_ended, postgres.sleepers()) == (True, True, set())


@pytest.mark.parametrize("as_subprocess", [False, True])
def test_where_a_query_cannot_be_looked_for_a_retry_builds_nothing(project, monkeypatch, dbt_bin, as_subprocess):
    monkeypatch.delitem(warehouses.MAPPINGS, "duckdb")  # an adapter that we know nothing of
    project.write({"models/a.sql": "select 1 as x"})
    report = project.run(BUILD, unconfirmed_since=SINCE, dbt_executable=str(dbt_bin) if as_subprocess else None)
    assert "may have left a query running on duckdb" in report.end.error.message
    assert not (report.results or report.end.queries_ended)


def test_a_retry_that_cannot_look_for_queries_leaves_them_unconfirmed(project, postgres):
    connect(project, type="postgres", retries=0, **postgres.target | {"user": "nobody"})
    project.write({"models/a.sql": "select 1 as x"})
    report = project.run(BUILD, unconfirmed_since=SINCE)
    assert "may have left a query running" in report.end.error.message
    assert not report.end.queries_ended


def test_a_model_is_judged_by_its_real_config(project):
    config = "materialized='incremental', unique_key='x', incremental_predicates=['x > 1']"
    project.write({"models/a.sql": f"{{{{ config({config}) }}}} select 1 as x"})
    assert all(A in project.run(BUILD).writing for _ in range(2))
    assert project.sql("select count(*) from analytics.a") == [[2]]


@pytest.mark.parametrize("as_subprocess", [False, True])
def test_a_login_key_that_the_adapter_would_ignore_is_refused_by_name(project, dbt_bin, as_subprocess):
    connect(project, type="duckdb", path=str(project.database), assume_role_arn="arn:hidden", colour="red")
    project.write({"models/a.sql": "select 1 as x"})
    report = project.run(BUILD, dbt_executable=str(dbt_bin) if as_subprocess else None)
    failure = judge(BUILD, report)
    assert "dbt-duckdb would ignore assume_role_arn, and so" in failure.message
    assert not (failure.retry or project.database.exists() or "hidden" in project.log)
