"""The project of awkward shapes, run for real and compared with plain dbt."""

from pathlib import Path

import pytest

PROJECT = Path(__file__).parent.parent / "tests/fixtures/awkward"
# What a snapshot stamps with the clock.
STAMPS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from")
RECORD_WARNINGS = """
def record(context):
    with open(WARNINGS, "a") as file:
        print(*context["test_names"], file=file)
"""


@pytest.fixture
def warnings(tmp_path):
    """A file with one line for each call of the warning callback."""
    path = tmp_path / "warnings"
    path.touch()
    return path


def awkward_dag(airflow, image, warehouse, warnings, arguments=""):
    arguments = f"on_warning_callback=record, {arguments}"
    return airflow.dbt_dag(image, warehouse, arguments, before=RECORD_WARNINGS, WARNINGS=str(warnings))


def results_of(run):
    """Each node's result, with the task that ran it. A node that ran twice is listed twice."""
    found = []
    for task_id, task in run.tasks().items():
        if task["operator"] == "DbtNodeOperator" and task["state"] in ("success", "failed"):
            found += [result | {"task": task_id} for result in run.xcom(task_id)["results"]]
    return found


def test_the_dag_builds_what_dbt_builds(airflow, images, warehouse, new_warehouse, kube, warnings):
    image = images(PROJECT)
    render = "render_config=RenderConfig(group_nodes_by_folder=True)"
    dag = awkward_dag(airflow, image, warehouse, warnings, render)
    run = dag.trigger()
    plain = new_warehouse()
    plain.dbt(image, "seed")  # dbt's graph does not know that a seed fills one of the sources
    plain.sql("truncate analytics.hook_log")
    plain.dbt(image, "build")
    run.wait("success")

    assert warehouse.tables(ignore=STAMPS) == plain.tables(ignore=STAMPS)
    assert warehouse.sql("select * from analytics.hook_log order by hook desc") == [("start", None), ("end", 25)]
    assert warehouse.sql("select models from analytics.awkward") == [(14,)]
    assert set(run.states().values()) == {"success"}

    results = results_of(run)
    by_node = {result["unique_id"]: result for result in results}
    assert len(results) == len(by_node) == 24  # and the exposure, which has no task
    assert not [node for node in by_node if "retired" in node or node.startswith("source.")]
    assert [node for node, result in by_node.items() if result["status"] == "warn"] == ["test.awkward.no_refunds"]
    assert warnings.read_text() == "no_refunds\n"
    lines = [result["unique_id"] for result in results if result["task"] == "models.orders.lines_model_build"]
    unit_test = "unit_test.awkward.lines.lines_keep_amounts"
    assert lines == [unit_test, "model.awkward.lines", "test.awkward.lines_match_orders"]

    # One pod for each task with results, and none for the ephemeral model.
    pods = kube.pods()
    assert airflow.warm or len(pods) == len({result["task"] for result in results} | {"prepare", "finish"})
    limits = {pod["metadata"]["labels"].get("task_id"): pod["spec"]["containers"][0]["resources"] for pod in pods}
    marts = {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}
    assert (
        limits["models.marts.daily_orders_model_build"]
        == marts
        != limits[None if airflow.warm else "models.orders_model_build"]
    )

    # The second run is narrowed by the form to the nodes that keep state. Their parents are skipped.
    changes = "insert into analytics.raw_orders values (4, 2, 40, now()::date); update analytics.raw_customers "
    for database in (warehouse, plain):
        database.sql(f"{changes} set name = 'Grace' where id = 1")
    select, exclude = "orders,config.materialized:incremental daily_orders customer_history 売上", "売上"
    again = dag.trigger({"select": select, "exclude": exclude, "full_refresh": "False"})
    plain.dbt(image, "build", "--select", select, "--exclude", exclude)
    again.wait("success")

    stamps = (*STAMPS, "dbt_valid_to")
    assert warehouse.tables(ignore=stamps) == plain.tables(ignore=stamps)
    assert warehouse.sql("select count(*) from analytics.customer_history") == [(3,)]
    results = results_of(again)
    built = {result["unique_id"]: result for result in results if "test" not in result["unique_id"].split(".")[0]}
    assert built.keys() == {"model.awkward.orders", "model.awkward.daily_orders", "snapshot.awkward.customer_history"}
    assert built["model.awkward.orders"]["rows_affected"] == 1
    assert again.states()["models.staging.shared.stg_orders_model_build"] == "skipped"
    started = len(kube.pods()) - len(pods)
    assert airflow.warm or started == len({result["task"] for result in results} | {"prepare", "finish"})
    kube.assert_clean()


def test_each_source_gets_its_own_verdict(airflow, images, warehouse, warnings):
    """With quiet logging, so that no verdict or callback can come from reading dbt's log."""
    image = images(PROJECT, {"models/after_stale.sql": "select * from {{ source('feeds', 'stale') }}"})
    warehouse.dbt(image, "seed")
    render = 'RenderConfig(select="source:feeds+", source_rendering_behavior="all")'
    dag = awkward_dag(airflow, image, warehouse, warnings, f"render_config={render}, operator_args={{'quiet': True}}")
    run = dag.trigger().wait("failed")

    assert run.states() == {
        "prepare": "success",
        "feeds_fresh_source": "success",
        "feeds_late_source": "success",
        "feeds_stale_source": "failed",
        "feeds_missing_source": "failed",
        "feed_count_model_build": "success",
        "after_stale_model_build": "upstream_failed",
        "finish": "success",
        "done": "upstream_failed",
    }
    sources = {result["unique_id"].removeprefix("source.awkward.feeds."): result for result in results_of(run)}
    statuses = [sources[name]["status"] for name in ("fresh", "late", "stale", "missing")]
    assert statuses == ["pass", "warn", "error", "runtime error"]
    assert sources["late"]["age_seconds"] == pytest.approx(3 * 3600, abs=60)
    assert sources["late"]["max_loaded_at"].endswith("+00:00")
    assert sources["late"]["criteria"]["warn_after"] == {"count": 1, "period": "hour"}
    assert "no_such_table" in run.xcom("feeds_missing_source")["failure"]["message"]
    assert ["late" in call for call in warnings.read_text().splitlines()] == [True]


@pytest.mark.slow
def test_a_stale_source_can_skip_its_descendants(airflow, images, warehouse, warnings):
    """Beside it, a test warns under debug logging in JSON."""
    changes = {
        "models/after_stale.sql": "select * from {{ source('feeds', 'stale') }}",
        "models/last.sql": "select * from {{ ref('after_stale') }}",
    }
    image = images(PROJECT, changes)
    warehouse.dbt(image, "seed")
    warehouse.dbt(image, "run", "--select", "stg_orders")
    select = "source:feeds.stale+ no_refunds"
    render = f'RenderConfig(select="{select}", source_rendering_behavior="all", on_stale_source="skip")'
    flags = {"dbt_cmd_global_flags": ["--debug", "--log-format", "json"]}
    run = awkward_dag(airflow, image, warehouse, warnings, f"render_config={render}, operator_args={flags}").trigger()
    run.wait("success")

    skipped = {task for task, state in run.states().items() if state == "skipped"}
    assert skipped - {"feeds_stale_source"} == {"after_stale_model_build", "last_model_build"}
    assert not {"analytics.after_stale", "analytics.last"} & warehouse.tables().keys()
    assert warnings.read_text().splitlines().count("no_refunds") == 1
