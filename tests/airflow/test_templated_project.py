"""A project that is loaded from its folder, with Airflow's templates in its vars and environment."""

import json
import subprocess
from datetime import UTC, datetime

import pytest

from cosmos_k8s import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig
from cosmos_k8s.errors import ManifestError
from cosmos_k8s.sandbox.serverless import ServerlessRun

DATE = "{% set day = modules.datetime.date.fromisoformat(VALUE) %} select '{{ day }}' as day"
LATER = "{{ ti.xcom_pull('ingest') }}"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("AIRFLOW_CONN_DUCK", json.dumps({"conn_type": "duckdb", "host": str(tmp_path / "p.duckdb")}))

    def write(**models):
        (tmp_path / "p/models").mkdir(parents=True, exist_ok=True)
        (tmp_path / "p/dbt_project.yml").write_text("{name: p, profile: p}")
        for name, sql in models.items():
            (tmp_path / f"p/models/{name}.sql").write_text(sql)
        return tmp_path / "p"

    return write


@pytest.fixture
def load(dbt_bin):
    def load(project, **dag):
        profile = ProfileConfig(conn_id="duck", profile_args={"schema": "main"})
        execution = ExecutionConfig(dbt_executable_path=dbt_bin)
        made = DbtDag("p", project_config=project, profile_config=profile, execution_config=execution, **dag)
        return [node.name for node in made.dbt_graph.filtered_nodes.values()]

    return load


def dated(value):
    return DATE.replace("VALUE", value)


def test_a_model_gets_the_runs_date(folder, tmp_path, dbt_bin):
    project = folder(a=dated("var('day', '2020-01-01')"))
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/p.py").write_text(f"""
from cosmos_k8s import *
dag = DbtDag(
    "p",
    project_config=ProjectConfig({str(project)!r}, dbt_vars={{"day": "{{{{ ds }}}}"}}),
    profile_config=ProfileConfig(conn_id="duck", profile_args={{"schema": "main"}}),
    execution_config=ExecutionConfig(execution_mode="local", dbt_executable_path={str(dbt_bin)!r}),
)""")
    began = f"{datetime.now(UTC):%F}"
    run = ServerlessRun(tmp_path, "p", {"duck": {"conn_type": "duckdb", "host": str(tmp_path / "p.duckdb")}})
    assert run.process.wait(300) == 0, run.log()
    read = f"import duckdb; print(*duckdb.connect({str(tmp_path / 'p.duckdb')!r}).sql('from a').fetchall()[0])"
    day = subprocess.check_output([dbt_bin.with_name("python"), "-c", read], text=True).strip()
    assert began <= day <= f"{datetime.now(UTC):%F}"


def test_nested_values_and_those_with_no_default_are_rendered_as_the_dag_would(folder, load):
    path = folder(
        a=dated("var('window').days[0]"),
        b=dated("env_var('DAY')"),
        c="{{ config(enabled=var('region') == 'EU' and var('count') == 3) }} select 1",
        d=dated("var('later', '2020-01-01')") + ", " + dated("var('asked', '2020-01-01')"),
    )
    variables = {"window": {"days": ["{{ macros.ds_add(ds, -1) }}"], "end": LATER}, "later": LATER}
    variables |= {"region": "{{ shout(params.region) }}", "count": "{{ 1 + 2 }}"}
    variables |= {"asked": "{{ dag_run.conf.get('day') }}"}
    project = ProjectConfig(path, dbt_vars=variables, env_vars={"DAY": "{{ data_interval_end.subtract(days=1) | ds }}"})
    dag = {"params": {"region": "eu"}, "user_defined_macros": {"shout": str.upper}}
    assert load(project, render_template_as_native_obj=True, **dag) == ["a", "b", "c", "d"]


def test_the_graph_follows_a_variable_and_is_otherwise_not_parsed_again(folder, load, monkeypatch):
    path = folder(a="{{ config(enabled=var('with_a') == 'yes') }} select 1", b="select 1")
    project = ProjectConfig(path, dbt_vars={"with_a": "{{ var.value.with_a }}", "run": "{{ ts }} {{ run_id }}"})
    monkeypatch.setenv("AIRFLOW_VAR_WITH_A", "no")
    assert load(project) == ["b"]
    monkeypatch.setenv("AIRFLOW_VAR_WITH_A", "yes")
    assert load(project) == ["a", "b"]
    monkeypatch.delenv("AIRFLOW_CONN_DUCK")  # a parse would now fail
    assert load(project) == ["a", "b"]


def test_a_value_that_only_a_run_knows_is_named_if_parsing_cannot_do_without_it(folder, load):
    project = ProjectConfig(folder(a="select '{{ env_var('DAY') }}'"), env_vars={"DAY": LATER})
    assert load(project) == ["a"]
    folder(a=dated("env_var('DAY')"))
    with pytest.raises(ManifestError, match=r"(?s)dbt cannot parse.*Only a run knows env_vars\.DAY.*default"):
        load(project)
