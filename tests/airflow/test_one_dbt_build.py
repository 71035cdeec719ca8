"""A DAG run by real Airflow, with no cluster, does what one `dbt build` would."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from cosmos_k8s.airflow.task.macro_context import leave
from cosmos_k8s.execution.results import Report
from cosmos_k8s.protocol.records import RunContext
from cosmos_k8s.sandbox.serverless import ServerlessRun

DAG = """
from datetime import timedelta
from cosmos_k8s import *
dag = DbtDag(
    dag_id="p",
    project_config=ProjectConfig(manifest_path={manifest!r}, dbt_project_path={project!r}, env_vars={env!r}),
    profile_config=ProfileConfig(profiles_yml_filepath={profiles!r}, profile_name="p", target_name="t"),
    execution_config=ExecutionConfig(execution_mode="local", dbt_executable_path={dbt!r}, allow_model_settings="env"),
    render_config=RenderConfig(select={select!r}),
    operator_args=dict(retries=1, retry_delay=timedelta(0)),
)
"""


def run_dag(home, dbt_bin, fixture, files, *, env=None, select=()):
    project = shutil.copytree(Path(__file__).parents[1] / "fixtures" / fixture, home / "p")
    profile = {"p": {"target": "t", "outputs": {"t": {"type": "duckdb", "path": str(home / "p.duckdb")}}}}
    for name, text in (files | {"profiles.yml": json.dumps(profile)}).items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    subprocess.run([dbt_bin, "parse"], cwd=project, check=True)
    paths = {"project": str(project), "manifest": str(project / "target/manifest.json"), "dbt": str(dbt_bin)}
    (home / "dags").mkdir()
    (home / "dags/p.py").write_text(
        DAG.format(env=env or {}, select=list(select), profiles=f"{project}/profiles.yml", **paths)
    )
    run = ServerlessRun(home, "p", {})
    run.process.wait(600)
    assert run.state == "success", run.log()[-8000:]
    return run


def test_macros_see_their_ancestors_and_the_end_hook_sees_an_earlier_try(tmp_path, dbt_bin):
    # The test fails as long as a table is missing, which it then makes.
    flaky = """-- {{ ref('a') }}
        {% if execute %}{{ print('TEST SEES ' ~ graph.notes) }}{{ add_note('test') }}
        {% if not adapter.get_relation(this.database, 'main', 'tried') %}
        {% do run_query('create table main.tried as select 1') %}{% do adapter.commit() %}
        {% do exceptions.raise_database_error('The warehouse is unavailable.') %}
        {% endif %}{% endif %} select 1 where false"""
    end = """{% macro end(results) %}{% for r in results if r.node.name == 'a' %}
        {{ print('END SEES ' ~ [graph.notes, r.node.compiled_code | trim, selected_resources | length]) }}
        {% endfor %}{% endmacro %}"""
    files = {
        "dbt_project.yml": "{name: p, profile: p, on-run-start: '{{open_notes()}}', on-run-end: '{{end(results)}}'}",
        "macros/end.sql": end,
        "tests/flaky.sql": flaky,
        "models/e.sql": "{{ config(materialized='ephemeral') }} from {{ ref('a') }}",
        "models/b.sql": "select * from {{ ref('e') }}",
        "models/c.sql": "{{ print('CHILD SEES ' ~ graph.notes) if execute }} select * from {{ ref('b') }}",
    }
    run = run_dag(tmp_path, dbt_bin, "hook-state", files)
    assert run.log().count("TEST SEES ['model.p.a']") == 2
    assert "CHILD SEES ['model.p.a', 'test']" in run.log()
    assert "END SEES [['model.p.a', 'test'], 'select 1 as id', 5]" in run.log()


def test_dbts_own_settings_narrow_the_run_and_a_plain_project_passes_nothing_on(tmp_path, dbt_bin):
    only_seeds = "{{ config(meta={'cosmos': {'operator_kwargs': {'env': {'DBT_RESOURCE_TYPES': 'seed'}}}}) }}"
    files = {
        "dbt_project.yml": "{name: p, profile: p, flags: {indirect_selection: cautious}}",
        "models/b.sql": only_seeds + "select broken",
        "models/unselected.sql": "select 1 as id",
        "tests/both.sql": "select * from {{ ref('a') }}, {{ ref('unselected') }}",
    }
    env = {"DBT_EXCLUDE_RESOURCE_TYPES": "unit_test"}
    run = run_dag(tmp_path, dbt_bin, "excluded-unit-tests", files, env=env, select=["a", "b"])
    assert [result["unique_id"] for result in run.xcom("a_model_build")["results"]] == ["model.p.a"]
    assert run.tasks()["b_model_build"]["state"] == "skipped"
    with closing(sqlite3.connect(tmp_path / "airflow.db")) as database:
        stored = "\n".join(database.iterdump())
    assert ["dbt_results" in stored, "dbt_graph" in stored, "dbt_hook_context" in stored] == [True, False, False]


def test_what_a_task_passes_on_from_its_ancestors_is_bounded_and_keeps_its_order():
    pushed = {}
    ti = SimpleNamespace(xcom_push=lambda key, value: pushed.update(value))
    prepared = SimpleNamespace(invocation_id="run", run_context=RunContext(read_by_children=True))
    ancestors = {"z": "small", "large": "x" * 60_000, "a": "x" * 10_000}
    leave({"ti": ti}, prepared, ancestors, Report(contexts={"own": {"graph": "x" * 100_000}}))
    assert [uid for uid, _ in pushed["run"]] == ["z", "a", "own"]
