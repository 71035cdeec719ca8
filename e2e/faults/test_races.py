"""Two runs, two transactions or two images meet."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

from e2e.faults.support import (
    APPENDS,
    HELD_APPEND,
    HELD_TABLE,
    TABLE,
    make_dag,
    outcome,
    project,
    rows,
    task,
    with_settings,
)
from e2e.harness import wait_for
from e2e.harness.gate import HELD
from e2e.harness.registry import HOST, Registry


def test_overlapping_runs_never_write_one_model_at_once(airflow, images, warehouse, kube, gate, deferrable):
    dag = make_dag(airflow, images(project(orders=HELD_APPEND)), warehouse, deferrable=deferrable, retry_delay=20)
    first = dag.trigger()
    gate.wait_for("orders")
    second = dag.trigger()
    second.wait_task("prepare", "success")
    time.sleep(5)
    assert second.task(task("orders"))["state"] == "scheduled"
    # Airflow no longer counts the first task once its worker is dead, though its query goes on.
    if not deferrable:
        first.kill(task("orders"))
        wait_for(lambda: "only one" in second.log(task("orders"), 1), "the second run to wait", interval=1)
    assert len(gate.waiting()) == 1
    gate.open()
    for run in (first, second):
        run.wait("success")
    assert rows(warehouse, "orders") == 2
    kube.assert_clean()


def test_a_test_that_loses_its_connection_is_run_again_without_its_model(airflow, images, warehouse, kube, gate):
    models = project(orders=APPENDS + "select 1 as x")
    models["tests/held.sql"] = f"select * from ({HELD}) held, {{{{ ref('orders') }}}} where random() < 0"
    run = make_dag(airflow, images(models), warehouse).trigger()
    # Once for each go in the first pod, and then once more in the retry's.
    cut = set()
    while len(cut) < 7:
        [pid] = wait_for(lambda: set(gate.waiting()) - cut, "the test's query")
        warehouse.postgres.sql("select pg_terminate_backend(%s)", pid)
        cut.add(pid)
    gate.open()
    run.wait("success")
    assert (outcome(run, "orders"), rows(warehouse, "orders")) == (("success", 2, None), 1)
    assert [result["status"] for result in run.xcom(task("orders"))["results"]] == ["success", "pass"]
    kube.assert_clean()


@pytest.mark.slow
def test_a_deadlock_between_two_models_is_retried(airflow, images, warehouse, gate):
    def locking(first, second):
        hooks = [f"lock public.{first}", HELD, f"lock public.{second}"]
        return f"{{{{ config(pre_hook={hooks}) }}}}" + APPENDS + "select 1 as x"

    warehouse.sql("create table public.a (); create table public.b ()")
    image = images(project(left=locking("a", "b"), right=locking("b", "a")))
    run = make_dag(airflow, image, warehouse, retries=0).trigger()
    gate.wait_for("left", "right")
    gate.open()
    run.wait("success")
    assert "deadlock detected" in run.log(task("left")) + run.log(task("right"))
    assert [rows(warehouse, f'"{model}"') for model in ("left", "right")] == [1, 1]


@pytest.mark.slow
def test_a_database_that_is_unreachable_at_first_is_waited_for(airflow, images, warehouse, kube):
    """A Service with no endpoint refuses connections, as a mesh's proxy does while it starts."""
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "late"}, "spec": {"ports": [{"port": 5432}]}}
    kube.apply(service)
    try:
        warehouse.set_connection(host=kube("get", "service/late", "--output=jsonpath={.spec.clusterIP}"))
        run = make_dag(airflow, images(project(orders=TABLE + "select 1 as x")), warehouse, retries=0).trigger()
        wait_for(lambda: "that fault may pass" in run.log("prepare", 1), "a refused connection", interval=0.5)
        node = kube.get("nodes")[0]["status"]["addresses"][0]["address"]
        subsets = [{"addresses": [{"ip": node}], "ports": [{"port": 5432}]}]
        kube.apply({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "late"}, "subsets": subsets})
        run.wait("success")
    finally:
        kube("delete", "service/late")
    assert rows(warehouse, "orders") == 1


def test_a_run_pulls_from_a_private_registry_and_keeps_its_image_when_the_tag_moves(
    airflow, images, cluster, warehouse, kube, gate
):
    tag = f"{HOST}/shop:{warehouse.name[-6:]}"
    second = with_settings(TABLE + "select x from {{ ref('first') }}", container_resources={"requests": {"cpu": 0.1}})
    old = project(first=HELD_TABLE, second=second)
    with closing(Registry(cluster, images.base)) as registry:
        kube.apply(registry.pull_secret("login"))
        image = images(old, tag=tag, registry=registry)
        pulls = {"image_pull_policy": "Always", "image_pull_secrets": "login"}
        run = make_dag(airflow, image, warehouse, **pulls).trigger()
        wrong_tag = make_dag(airflow, replace(image, tag=f"{HOST}/shop:mistyped"), warehouse, **pulls).trigger()
        no_login = make_dag(airflow, image, warehouse, image_pull_policy="Always").trigger()
        gate.wait_for("first")
        images(old | project(second=second.replace("select x", "select 2 as x")), tag=tag, registry=registry)
        gate.open()
        run.wait("success")
        assert warehouse.sql("select x from analytics.second") == [(1,)]
        for refused in (wrong_tag, no_login):
            assert refused.wait("failed").xcom("prepare")["failure"]["kind"] == "image"
            assert refused.task("prepare")["try_number"] == 1


@pytest.mark.own_pods
def test_a_tag_that_moves_in_the_middle_of_a_run_fails_it_saying_so(airflow, images, warehouse, gate):
    """These images come from no registry, so there is no digest to hold the run to."""
    tag = f"localhost/moving:{warehouse.name[-6:]}"
    old = project(first=HELD_TABLE, second=TABLE + "select x from {{ ref('first') }}")
    run = make_dag(airflow, images(old, tag=tag), warehouse).trigger()
    gate.wait_for("first")
    images(old | project(second=TABLE + "select x + 1 as x from {{ ref('first') }}"), tag=tag)
    gate.open()
    run.wait("failed")
    assert outcome(run, "second") == ("failed", 1, "mismatch")
    assert "The image changed in the middle of this run" in run.xcom(task("second"))["failure"]["message"]

    run.clear(task("second")).wait("success")
    assert warehouse.sql("select x from analytics.second") == [(2,)]
