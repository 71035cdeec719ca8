"""The main job: a dbt project runs as pods, gives the tables that plain dbt gives, and is red when it should be."""

import base64
import json
import shutil
import time
from urllib.parse import quote

import pytest

from cosmos_k8s.image.programs import shipped
from e2e.harness.dbt import LEFTOVERS

EXAMPLES = shipped("examples")
# They record when a row was written.
CLOCK_COLUMNS = ("loaded_at", "dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to")
NEXT_DAY = """
insert into raw.orders values (241, 3, 5, 2, 'delivered', '2025-04-02 09:00', now());
update raw.orders set status = 'returned' where id in (1, 240)
"""
TABLE = "{{ config(materialized='table') }} "


def dbt_container(pod):
    (container,) = pod["spec"]["containers"]
    return container


def failure(run, task_id):
    assert run.task(task_id)["state"] == "failed"
    return run.xcom(task_id)["failure"]["message"]


def test_the_shop_equals_plain_dbt_on_a_first_run_and_an_incremental_one(
    airflow, images, cluster, warehouse, new_warehouse, kube, tmp_path
):
    project = shutil.copytree(EXAMPLES / "shop", tmp_path / "shop", ignore=LEFTOVERS)
    images.build(project, tag := "localhost/e2e-shop:1")
    cluster.load(tag)
    source = (EXAMPLES / "shop_dag.py").read_text()
    for theirs, ours in {
        '"shop",': "DAG_ID,",
        '"@daily"': "None",
        '"warehouse"': repr(warehouse.conn_id),
        '"registry.example.com/shop-dbt:1"': repr(tag),
        "(image=": f"(execution_mode={airflow.mode!r}, image=",
        "Path(__file__).parent": f"Path({str(tmp_path)!r})",
    }.items():
        assert theirs in source
        source = source.replace(theirs, ours)
    dag, plain, reference = airflow.dag(source), new_warehouse(), images(EXAMPLES / "shop")

    runs = []
    for day in (1, 2):
        if day == 2:
            warehouse.sql(NEXT_DAY)
            plain.sql(NEXT_DAY)
        runs.append(dag.trigger())
        plain.dbt(reference, "build")
        runs[-1].wait("success")
        assert warehouse.tables(CLOCK_COLUMNS) == plain.tables(CLOCK_COLUMNS)
        assert warehouse.sql("select count(*) from analytics.sales") == [(239 + day,)]
    # Only the recent return is picked up, so the second run did not rebuild the table.
    returned = "select order_id from analytics.sales where order_id in (1, 240) and revenue = 0"
    assert warehouse.sql(returned) == [(240,)]

    nodes = runs[0].states().keys() - {"prepare", "finish", "done"}
    assert len(nodes) == 10
    for run in runs:
        assert {task: run.xcom(task)["parse"] for task in nodes} == dict.fromkeys(nodes, "partial")
    owners = sorted(pod["metadata"]["annotations"]["cosmos-k8s/task-id"] for pod in kube.pods())
    assert owners == sorted(2 * ["prepare", *(["sales_model_build"] if airflow.warm else nodes)])
    asked = {"requests": {"cpu": "300m", "memory": "384Mi"}, "limits": {"memory": "1Gi"}}
    for pod in kube.pods():
        is_sales = pod["metadata"]["labels"].get("task_id") == "sales_model_build"
        assert (dbt_container(pod)["resources"] == asked) == is_sales
    assert "OK created sql incremental model analytics.sales" in runs[0].log("sales_model_build")
    kube.assert_clean()


def test_a_broken_model_stops_only_its_descendants_fails_the_run_and_reruns_after_a_fix(
    airflow, images, warehouse, kube
):
    project = {
        "dbt_project.yml": "{name: shop, profile: shop, on-run-end: 'create table if not exists ended ()'}",
        "models/broken.sql": TABLE + "select no_such_column as x",
        "models/child.sql": "select x from {{ ref('broken') }}",
        "models/sibling.sql": "select 1 as x",
    }
    dag = airflow.dbt_dag(images(project), warehouse)
    run = dag.trigger()
    fixed = images(project, {"models/broken.sql": TABLE + "select 7 as x"})
    run.wait("failed")
    assert run.states() == {
        "prepare": "success",
        "broken_model_build": "failed",
        "child_model_build": "upstream_failed",
        "sibling_model_build": "success",
        "finish": "success",
        "done": "upstream_failed",
    }
    error = 'column "no_such_column" does not exist'
    assert error in failure(run, "broken_model_build")
    assert error in run.log("broken_model_build").rpartition("Task failed with exception")[2]
    assert warehouse.tables().keys() - {"public.ended"} == {"analytics.sibling"}
    assert warehouse.sql("select count(*) from ended") == [(0,)]
    kube.assert_clean()

    airflow.dbt_dag(fixed, warehouse, dag_id=dag.dag_id)
    run.clear("broken_model_build").wait("success")
    assert warehouse.sql("select x from analytics.child") == [(7,)]
    assert run.task("sibling_model_build")["try_number"] == 1
    kube.assert_clean()


def test_a_model_that_the_image_lacks_is_named_and_nothing_is_built(airflow, images, warehouse, kube):
    old = images({"models/orders.sql": "select 1 as x"})
    new = images({"models/orders.sql": "select 1 as x", "models/refunds.sql": "select 2 as x"})
    run = airflow.dbt_dag(old, warehouse, MANIFEST=str(new.manifest)).trigger().wait("failed")
    assert "model.shop.refunds, which the image's project lacks" in failure(run, "prepare")
    assert warehouse.tables() == {}

    # The model's own task checks too, for when it is cleared alone.
    run.mark("prepare", "success")
    run.wait("failed")
    assert "model.shop.refunds, which the image's project lacks" in failure(run, "refunds_model_build")
    kube.assert_clean()


def test_old_results_in_the_image_are_not_read_when_dbt_dies(airflow, images, warehouse, kube):
    # Too little memory to import dbt, so it is killed before it can write anything.
    starved = {"cosmos": {"operator_kwargs": {"container_resources": {"limits": {"memory": "40Mi"}}}}}
    project = {"models/orders.sql": f"{{{{ config(meta={starved}) }}}} select 1 as x"}
    old = {
        "metadata": {"dbt_schema_version": "https://schemas.getdbt.com/dbt/run-results/v6.json"},
        "results": [{"unique_id": "model.shop.orders", "status": "success", "message": "CREATE VIEW"}],
    }
    image = images(project, files={"target/run_results.json": json.dumps(old)})
    run = airflow.dbt_dag(image, warehouse).trigger().wait("failed")
    assert "memory" in failure(run, "orders_model_build")
    assert run.xcom("orders_model_build")["results"] == []
    kube.assert_clean()


@pytest.mark.slow
def test_dbt_exiting_without_results_fails_promptly_with_dbts_own_error(airflow, images, new_warehouse, kube):
    project = {"models/orders.sql": "select 1 as x"}
    wrong_password, closed_port, healthy = new_warehouse(), new_warehouse(), new_warehouse()
    wrong_password.set_connection(password="not-the-password")
    closed_port.set_connection(host="127.0.0.1", port=1)
    broken_ref = images(project, files={"models/orders.sql": "select * from {{ ref('nowhere') }}"})
    cases = {
        "Connection refused": airflow.dbt_dag(images(project), closed_port).trigger(),
        "password authentication failed": airflow.dbt_dag(images(project), wrong_password).trigger(),
        "depends on a node named 'nowhere' which was not found": airflow.dbt_dag(broken_ref, healthy).trigger(),
    }
    started = time.monotonic()
    for error, run in cases.items():
        assert error in failure(run.wait("failed"), "prepare")
    assert time.monotonic() - started < 90
    kube.assert_clean()


@pytest.mark.slow
def test_parallel_models_share_a_new_schema_as_any_user_on_a_read_only_root(airflow, images, warehouse, kube):
    models = {f"models/m{n}.sql": f"{{{{ config(schema='new') }}}} select {n} as x" for n in range(8)}
    # The image has no entry for this user, and none of its files belong to that user or group.
    arguments = 'operator_args={"security_context": {"runAsUser": 54321, "runAsGroup": 54321}}'
    airflow.dbt_dag(images(models), warehouse, arguments).trigger().wait("success")
    assert warehouse.tables().keys() == {f"analytics_new.m{n}" for n in range(8)}

    (namespace,) = kube.get("namespaces", f"--field-selector=metadata.name={kube.namespace}")
    assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    assert len(kube.pods()) == (1 if airflow.warm else 9)
    for pod in kube.pods():
        assert pod["spec"]["securityContext"]["runAsUser"] == 54321
        assert pod["spec"]["automountServiceAccountToken"] is False
        for container in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())):
            assert container["securityContext"]["readOnlyRootFilesystem"] is True
            assert "runAsUser" not in container["securityContext"]
    kube.assert_clean()


def test_an_awkward_password_logs_in_and_appears_nowhere(airflow, images, new_warehouse, kube):
    # Any escaping leaves these two words as they are, so they stand for every escaped form.
    words = ("Zebra4711", "Quokka0815")
    warehouse = new_warehouse(f"{words[0]}{{{{ x }}}}{{% y %}}{{# z #}}$$'\" #\\n é密{words[1]}")
    project = {
        "models/good.sql": "select 1 as x",
        # Postgres quotes the text that it cannot convert, so the password comes back in dbt's error.
        "models/failing.sql": TABLE + "select word::int from public.pasted",
    }
    warehouse.sql("create table public.pasted as select %s::text as word", warehouse.password)
    run = airflow.dbt_dag(images(project), warehouse).trigger().wait("failed")
    assert run.task("good_model_build")["state"] == "success"
    assert "invalid input syntax for type integer" in failure(run, "failing_model_build")

    places = {"pods": json.dumps(kube.pods()), "events": json.dumps(kube.get("events"))}
    places |= {str(file): file.read_text(errors="replace") for file in airflow.home.rglob("*.log")}
    for (table,) in airflow.sql("select tablename from pg_tables where schemaname = 'public'"):
        places[table] = str(airflow.sql(f'select t::text from "{table}" t'))
    assert "failing_model_build" in places["serialized_dag"]
    raw = warehouse.password.encode()
    # Base64 of the password at each alignment, less the ends that its neighbours change.
    encoded = [base64.b64encode(b"." * shift + raw).decode()[4:-4] for shift in range(3)]
    forms = [*words, *encoded, raw.hex(), quote(raw)]
    assert [name for name, text in places.items() if any(form in text for form in forms)] == []
    kube.assert_clean()
