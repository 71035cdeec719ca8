import json

import pytest

from cosmos_k8s.execution.failure import Kind
from cosmos_k8s.execution.summary import compact
from cosmos_k8s.execution.verdict import judge
from cosmos_k8s.protocol.requests import BuildNodes, Finish, Prepare, RunCommand

A, B = "model.shop.a", "model.shop.b"
CHAIN = {"models/a.sql": "select 1 as x", "models/b.sql": "select * from {{ ref('a') }}"}
HOOKS = """
name: shop
profile: shop
on-run-start: ["create table if not exists main.hooks (note text)", "insert into main.hooks values ('start')"]
on-run-end: "insert into main.hooks values
  ('end {{ results | map(attribute='status') | join(',') }} {{ schemas | join }}')"
"""


def prepare(parents, select=()):
    return Prepare(nodes=list(parents), parents=parents, listed=list(parents), select=list(select))


def test_a_run_parses_once_runs_hooks_once_and_builds_only_the_planned_node(project):
    project.write(CHAIN | {"dbt_project.yml": HOOKS})
    prepared = project.run(prepare({A: [], B: [A]}, select=["+a"]))
    assert (prepared.resolved.selected, prepared.resolved.has_end_hooks) == ([A], True)
    assert prepared.resolved.relations == {A: "shop.analytics.a", B: "shop.analytics.b"}

    job = BuildNodes(nodes=[A])
    built = project.run(job, fingerprint=prepared.parsed.fingerprint)
    assert judge(job, built) is None
    assert (prepared.parsed.parse, built.parsed.parse) == ("full", "partial")

    results = [*compact(built.results.values()), {"unique_id": B, "status": "skipped"}]
    project.run(Finish(results=results))
    assert project.sql("select note from hooks") == [["start"], ["end success,skipped analytics"]]
    assert project.sql("select table_name from information_schema.tables where table_schema = 'analytics'") == [["a"]]


def test_prepare_refuses_an_image_with_a_new_edge_before_any_hook_runs(project):
    project.write(CHAIN | {"dbt_project.yml": HOOKS})
    job = prepare({A: [], B: []})
    failure = judge(job, project.run(job))
    assert (failure.kind, failure.retry) == (Kind.MISMATCH, False)
    assert f"{B} depends on {A}" in failure.message
    assert project.sql("select table_name from information_schema.tables") == []


def test_prepare_refuses_an_image_with_a_model_that_has_no_task(project):
    project.write(CHAIN)
    job = prepare({A: []})
    assert f"has {B}, for which the manifest gave no task" in judge(job, project.run(job)).message


def test_a_failed_start_hook_fails_prepare(project):
    project.write(CHAIN | {"dbt_project.yml": "{name: shop, profile: shop, on-run-start: select no_such_column}"})
    job = prepare({A: [], B: [A]})
    assert "no_such_column" in judge(job, project.run(job)).message


def test_vars_and_environment_that_change_an_alias_win_over_the_parse_cache(project):
    project.write({"models/a.sql": "{{ config(alias=var('v', 'a') ~ env_var('SUFFIX', '')) }} select 1 as x"})
    project.run(prepare({A: []}))
    project.run(BuildNodes(nodes=[A]), env={"SUFFIX": "_env"})
    project.run(BuildNodes(nodes=[A]), project_flags=["--vars", "{v: var}"])
    assert project.sql("select table_name from information_schema.tables order by 1") == [["a_env"], ["var"]]


def test_a_retry_leaves_out_the_model_that_was_built_and_a_unit_test_runs_without_its_model(project):
    unit = {"name": "one", "model": "a", "given": [], "expect": {"rows": [{"x": 1}]}}
    project.write(CHAIN | {"models/a.yml": json.dumps({"unit_tests": [unit]}), "tests/t.sql": "select 1 where false"})
    report = project.run(BuildNodes(nodes=[A, "test.shop.t", "unit_test.shop.a.one"], done=[A]))
    statuses = {uid: result.status for uid, result in report.results.items()}
    assert statuses == {"test.shop.t": "pass", "unit_test.shop.a.one": "pass"}


def test_a_retry_of_a_first_microbatch_run_fills_the_batch_that_failed(project):
    config = "materialized='incremental', incremental_strategy='microbatch', batch_size='day', begin='2024-01-01'"
    model = f"""{{{{ config({config}, event_time='at_time') }}}}
        {{% set day = model.batch.event_time_start.strftime('%Y-%m-%d') if model.batch else '' %}}
        select {{{{ 'broken' if day == env_var('BAD_DAY') else "timestamp '" ~ day ~ " 12:00:00'" }}}} as at_time"""
    project.write({"models/a.sql": model})
    job, now = BuildNodes(nodes=[A]), "2024-01-05T08:00:00+00:00"
    first = project.run(job, now=now, env={"BAD_DAY": "2024-01-02"})
    failure = judge(job, first)
    assert failure.retry
    assert "broken" in failure.message

    retry = BuildNodes(nodes=[A], windows=first.windows)
    assert judge(retry, project.run(retry, now=now, env={"BAD_DAY": "none"})) is None
    assert project.sql("select day(at_time) from analytics.a order by 1") == [[1], [2], [3], [4], [5]]


def test_a_secret_is_scrubbed_from_the_log_and_the_results_in_every_form(project):
    secret = 'pä"ss\\word'
    leak = "{{ print(env_var('PLAIN')) }}{{ log(env_var('PLAIN') | urlencode, true) }} select {{ env_var('PLAIN') }}"
    project.write({"models/a.sql": leak})
    report = project.run(
        BuildNodes(nodes=[A]), env={"PLAIN": secret}, global_flags=["--log-format=json"], secrets=(secret,)
    )
    assert "select *****" in report.rows[A]["compiled_code"]
    assert "word" not in project.log + project.journal.decode()


def test_a_macro_that_fails_gives_its_error(project):
    project.write({"macros/m.sql": "{% macro m() %}{{ exceptions.raise_compiler_error('no stock') }}{% endmacro %}"})
    job = RunCommand(command=["run-operation"])
    assert "no stock" in judge(job, project.run(job, command_flags=["m"])).message


def test_a_command_that_selects_nothing_is_not_green(project):
    project.write(CHAIN)
    job = RunCommand(command=["run"])
    assert "selected no node" in judge(job, project.run(job, command_flags=["--select", "absent"])).message


def test_a_pod_that_starts_too_late_does_not_run_dbt(project):
    project.write(CHAIN)
    job = BuildNodes(nodes=[A])
    assert judge(job, project.run(job, start_within=-1)).kind is Kind.STOPPED
    assert not project.database.exists()


@pytest.mark.parametrize(
    ("job", "refusal"),
    [
        (RunCommand(command=["build"], done=[A]), "could add its rows twice"),
        (BuildNodes(nodes=[A], done=[A]), "on-run-end"),
    ],
)
def test_as_a_subprocess_a_retry_neither_appends_again_nor_passes_over_a_hook(project, dbt_bin, job, refusal):
    project.write({"models/a.sql": "{{ config(materialized='incremental') }} select 1 as x", "dbt_project.yml": HOOKS})
    failure = judge(job, project.run(job, dbt_executable=str(dbt_bin)))
    assert (refusal in failure.message, failure.retry, project.database.exists()) == (True, False, False)
