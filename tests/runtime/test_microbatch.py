import shutil
from datetime import UTC, datetime, timedelta

import pytest

from cosmos_k8s.execution.verdict import judge
from cosmos_k8s.protocol.requests import BuildNodes, ListRelations, Prepare, RunCommand

A, B = "model.shop.a", "model.shop.b"
SIZES = {"hour": "2023-12-31 23:00:00", "day": "2023-12-29", "month": "2023-09-15", "year": "2020-06-01"}


def model(begin, size="day", more=""):
    config = f"materialized='incremental', incremental_strategy='microbatch', batch_size='{size}', begin='{begin}'"
    return f"""{{{{ config({config}, event_time='at_time'{more}) }}}}
        {{% set at = model.batch.event_time_start.strftime('%Y-%m-%d %H:%M:%S') if model.batch else '' %}}
        select {{{{ 'broken' if at[:10] == env_var('BAD_DAY', 'none') else "timestamp '" ~ at ~ "'" }}}} as at_time"""


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).date().isoformat()


def test_prepare_gives_the_windows_that_dbt_then_uses(project):
    project.write({f"models/{size}s.sql": model(begin, size, ", lookback=2") for size, begin in SIZES.items()})
    project.write({"models/kept.sql": model("2023-12-28", more=", full_refresh=false")})
    nodes = [f"model.shop.{name}" for name in ("hours", "days", "months", "years", "kept")]
    prepare = Prepare(nodes=nodes, parents={uid: [] for uid in nodes}, listed=nodes)
    for now, flags in (
        ("2024-01-01T02:30:00+00:00", []),  # no table yet
        ("2024-01-01T00:00:00+00:00", []),
        ("2024-01-01T02:30:00+00:00", ["--full-refresh"]),
        ("2024-01-01T02:30:00+00:00", ["--event-time-start=2023-12-31 22:10:00", "--event-time-end", "2024-01-01"]),
    ):
        resolved = project.run(prepare, now=now, command_flags=flags).resolved
        used = project.run(BuildNodes(nodes=nodes), now=now, command_flags=flags).windows
        assert (resolved.windows, resolved.unsafe, len(used)) == (used, [], 5)


def test_listing_relations_runs_no_hook_and_creates_nothing(project, mode):
    hook = "create table main.hooked as select 1"
    project.write(
        {
            "dbt_project.yml": f"{{name: shop, profile: shop, on-run-start: {hook}, on-run-end: {hook}}}",
            "models/a.sql": model("2024-01-01"),
            "models/b.sql": "{{ config(materialized='incremental') }} select 1 as x",
            "seeds/s.csv": "x\n1\n",
            "macros/m.sql": f"{{% macro m() %}}{{% do run_query('{hook}') %}}{{% endmacro %}}",
        }
    )
    resolved = project.run(ListRelations(command=["run"], selection=[]), **mode).resolved
    assert resolved.relations == {A: "shop.analytics.a", B: "shop.analytics.b"}
    assert (resolved.unsafe, resolved.windows) == ([B], {A: "2024-01-01T00:00:00+00:00"})
    macro = project.run(ListRelations(command=["run-operation"], selection=[]), command_flags=["m"], **mode)
    assert macro.resolved.relations == {}
    assert project.sql("select table_name from information_schema.tables") == []
    assert project.sql("select 1 from information_schema.schemata where schema_name = 'analytics'") == []


def test_listing_relations_compares_with_the_state_that_the_command_is_given(project, mode):
    project.write({"models/a.sql": "select 1 as x", "models/b.sql": "select 1 as x"})
    project.dbt("compile")
    project.write({"models/b.sql": "select 2 as x"})
    selection = ["--select", "state:modified"]
    flags = [*selection, "--state", str(shutil.copytree(project.folder / "plain", project.folder / "state"))]
    report = project.run(ListRelations(command=["build"], selection=selection), command_flags=flags, **mode)
    assert report.resolved.relations == {B: "shop.analytics.b"}


@pytest.mark.parametrize(("kind", "fields"), [(BuildNodes, {"nodes": [A]}), (RunCommand, {"command": ["run"]})])
def test_as_a_subprocess_a_retry_fills_the_batch_that_failed(project, dbt_bin, kind, fields):
    project.write({"models/a.sql": model(days_ago(5))})
    first = project.run(kind(**fields), env={"BAD_DAY": days_ago(4)}, dbt_executable=str(dbt_bin))
    assert (judge(kind(**fields), first).retry, first.writing) == (True, set())
    retry = kind(**fields, windows=first.windows)
    assert judge(retry, project.run(retry, dbt_executable=str(dbt_bin))) is None
    assert project.sql("select count(*), count(distinct at_time) from analytics.a") == [[6, 6]]


def test_as_a_subprocess_one_models_window_is_not_forced_on_another(project, dbt_bin):
    project.write({"models/a.sql": model(days_ago(3)), "models/b.sql": model(days_ago(1))})
    project.dbt("run", env={"BAD_DAY": days_ago(2)})
    retry = RunCommand(command=["run"], windows={A: f"{days_ago(3)}T00:00:00+00:00"})
    assert f"{A} has batches left" in judge(retry, project.run(retry, dbt_executable=str(dbt_bin))).message
