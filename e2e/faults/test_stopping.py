"""Tasks are cancelled, workers die and pods vanish, each in the middle of a query."""

import signal
import threading

import pytest

from e2e.faults.support import (
    APPENDS,
    HELD_APPEND,
    HELD_TABLE,
    TABLE,
    first_line,
    make_dag,
    outcome,
    project,
    rows,
    task,
    with_settings,
)
from e2e.harness import wait_for
from e2e.harness.gate import HELD

SLEEPS = TABLE + "select 1 as x from pg_sleep(300)"


def test_a_query_ends_within_seconds_however_its_task_is_stopped(airflow, images, warehouse, kube, deferrable):
    models = project(marked=SLEEPS, deleted=SLEEPS, timed=with_settings(SLEEPS, execution_timeout=25))
    if not deferrable:  # a deferred task has no process
        models |= project(signalled=SLEEPS)
    run = make_dag(airflow, images(models), warehouse, retries=0, deferrable=deferrable).trigger()

    def sleeping(model):
        return any(f'"model.shop.{model}"' in query and "pg_sleep" in query for query in warehouse.queries())

    def delete():
        kube("delete", "pod", kube.pod_of(run, task("deleted")), "--wait=false")

    stops = {
        "timed": lambda: None,
        "marked": lambda: run.mark(task("marked")),
        "deleted": delete,
        "signalled": lambda: run.kill(task("signalled"), signal.SIGTERM),
    }
    stops = {model: stop for model, stop in stops.items() if f"models/{model}.sql" in models}
    wait_for(lambda: all(map(sleeping, stops)), "the queries to start")
    for model in stops:
        run.wait_task(task(model), "deferred" if deferrable else "running")
    for model, stop in reversed(stops.items()):
        stop()
        wait_for(lambda: not sleeping(model), f"{model}'s query to end", 30 if model == "timed" else 15)  # noqa: B023
    run.wait("failed")
    assert {run.states()[task(model)] for model in stops} == {"failed"}
    assert "was deleted" in first_line(run, "deleted")
    assert warehouse.tables() == {}
    kube.assert_clean()


def test_after_a_worker_is_killed_the_retry_adopts_the_pod_and_rows_are_appended_once(
    airflow, images, warehouse, kube, gate
):
    chatty = "{% if execute %}{{ log('said once', true) }}{% endif %}"
    models = project(running=HELD_APPEND + chatty, ended=HELD_APPEND + chatty)
    # The second retry comes only after its pod has ended.
    models["models/ended.sql"] = with_settings(models["models/ended.sql"], retry_delay=15)
    run = make_dag(airflow, images(models), warehouse).trigger()
    gate.wait_for("running", "ended")
    queries = gate.waiting()
    for model in ("running", "ended"):
        run.kill(task(model))
    wait_for(lambda: "Taking over" in run.log(task("running"), 2), "the retry to take over", interval=1)
    assert sorted(gate.waiting()) == sorted(queries)
    gate.open()
    run.wait("success")
    for model in ("running", "ended"):
        assert (outcome(run, model), rows(warehouse, model)) == (("success", 2, None), 1)
        assert run.log(task(model)).count("said once") == 1
        assert len(kube.pods(task_id=task(model))) <= 1
    kube.assert_clean()


@pytest.mark.own_pods
def test_a_worker_killed_between_the_pod_and_its_secret_leaves_nothing(airflow, images, warehouse, kube, proxy):
    image = images(project(orders=APPENDS + "select 1 as x"))
    direct = """execution_config=ExecutionConfig(
        image=IMAGE, setup_operator_args={"kubernetes_conn_id": "kubernetes_default"})"""
    held = proxy.spoil("POST .*/secrets", until=threading.Event())
    run = make_dag(airflow, image, warehouse, direct, kubernetes_conn_id="proxied").trigger()
    wait_for(lambda: held.hits, "the Secret to be asked for")
    run.kill(task("orders"))
    run.wait("success")
    assert (outcome(run, "orders"), rows(warehouse, "orders")) == (("success", 2, None), 1)
    assert len(kube.pods(task_id=task("orders"))) == 2
    kube.assert_clean()


def test_an_evicted_model_is_retried_even_if_it_appends(airflow, images, warehouse, kube, gate):
    run = make_dag(airflow, images(project(orders=HELD_APPEND)), warehouse).trigger()
    gate.wait_for("orders")
    first = gate.waiting()
    kube.evict(kube.pod_of(run, task("orders")))
    wait_for(lambda: set(gate.waiting()) - set(first), "the retry's query")
    assert len(gate.waiting()) == 1
    gate.open()
    run.wait("success")
    assert "was evicted (EvictionByEvictionAPI" in run.log(task("orders"), 1)
    assert (outcome(run, "orders"), rows(warehouse, "orders")) == (("success", 2, None), 1)
    kube.assert_clean()


def test_a_node_that_falls_silent_fails_the_task_and_gets_no_second_writer(airflow, images, warehouse, kube, gate):
    run = make_dag(airflow, images(project(orders=HELD_TABLE)), warehouse).trigger()
    gate.wait_for("orders")
    query = gate.waiting()
    kube.on_node("systemctl", "stop", "kubelet")
    try:
        kube("delete", "pod", kube.pod_of(run, task("orders")), "--wait=false", "--grace-period=1")
        run.wait_task(task("orders"), "failed")
        assert gate.waiting() == query
    finally:
        kube.on_node("systemctl", "start", "kubelet")
    assert outcome(run, "orders") == ("failed", 2, "result_lost")
    assert "has not said that it stopped" in first_line(run, "orders")
    kube.assert_clean(60)


def test_a_model_that_commits_as_it_goes_is_not_run_again_after_its_insert(airflow, images, warehouse, kube, gate):
    files = project(orders=f"{{{{ config(post_hook='{HELD}') }}}}" + APPENDS + "select 1 as x")
    files["dbt_project.yml"] = (
        "{name: shop, profile: shop, flags: {postgres_skip_autocommit_transaction_statements: true}}"
    )
    profile = 'profile_config=ProfileConfig(conn_id=CONN_ID, profile_args={"schema": "analytics", "autocommit": True})'
    run = make_dag(airflow, images(files), warehouse, profile).trigger()
    gate.wait_for("orders")
    warehouse.postgres.sql("select pg_terminate_backend(%s)", *gate.waiting())
    gate.open()
    run.wait("failed")
    assert (outcome(run, "orders"), rows(warehouse, "orders")) == (("failed", 1, "warehouse"), 1)


@pytest.mark.slow
def test_a_task_cleared_after_its_retries_were_lowered_runs_again(airflow, images, warehouse):
    image = images(project(orders=APPENDS + "select 1 as x"))
    run = make_dag(airflow, image, warehouse, retries=2).trigger().wait("success")
    airflow.dbt_dag(image, warehouse, 'operator_args={"retries": 1}', dag_id=run.dag_id)
    run.clear(task("orders"), run_on_latest_version=True).wait("success")
    assert rows(warehouse, "orders") == 2


def test_a_deferred_task_whose_pod_vanished_reports_its_result_lost(airflow, images, warehouse, kube, gate):
    image = images(project(replaces=HELD_TABLE, appends=HELD_APPEND, untouched=HELD_APPEND))
    run = make_dag(airflow, image, warehouse, deferrable=True).trigger()
    gate.wait_for("replaces", "appends", "untouched")
    for model in ("replaces", "appends", "untouched"):
        run.wait_task(task(model), "deferred")
    airflow.server.stop("triggerer")
    try:
        gate.open()
        for model in ("replaces", "appends"):
            kube("delete", "pod", kube.wait_for_pod("Succeeded", task_id=task(model))["metadata"]["name"])
    finally:
        airflow.server.start("triggerer")
    run.wait("failed")

    assert "The result is lost" in run.log(task("replaces"), 1)
    assert outcome(run, "replaces") == ("success", 2, None)
    assert outcome(run, "untouched") == ("success", 1, None)
    # It did commit, so a retry would have doubled its row.
    assert outcome(run, "appends") == ("failed", 1, "result_lost")
    assert "model.shop.appends may already have written rows" in first_line(run, "appends")
    assert [rows(warehouse, model) for model in ("replaces", "appends", "untouched")] == [1, 1, 1]
    kube.assert_clean()


def test_a_last_try_that_is_orphaned_by_its_scheduler_is_adopted(airflow, images, warehouse, kube, gate):
    run = make_dag(airflow, images(project(orders=HELD_APPEND)), warehouse, retries=0).trigger()
    gate.wait_for("orders")
    airflow.server.stop("scheduler")
    try:
        gate.open()
        wait_for(lambda: warehouse.tables(), "the model to commit")
        # Spares the wait until a new scheduler takes the old one for dead.
        airflow.sql("update job set latest_heartbeat = now() - interval '1 hour' where job_type = 'SchedulerJob'")
    finally:
        airflow.server.start("scheduler")
    run.wait("success")
    assert (outcome(run, "orders"), rows(warehouse, "orders")) == (("success", 2, None), 1)
    kube.assert_clean()


@pytest.mark.own_pods
def test_a_container_that_its_node_lost_track_of_is_not_taken_for_one_that_never_ran(
    airflow, images, warehouse, kube, gate
):
    run = make_dag(airflow, images(project(orders=HELD_APPEND)), warehouse).trigger()
    gate.wait_for("orders")
    pod = kube.wait_for_pod(task_id=task("orders"))
    airflow.server.process("scheduler").suspend()  # the retry must first see the pod as the kubelet leaves it
    try:
        run.kill(task("orders"))
        kube.on_node("systemctl", "stop", "kubelet")
        try:
            gate.open()
            wait_for(lambda: warehouse.tables(), "the model to commit")
            for status in (*pod["status"]["containerStatuses"], *pod["status"]["initContainerStatuses"]):
                kube.remove_container(status)
            kube.on_node("sh", "-c", f"rm -r /var/log/pods/*_{pod['metadata']['uid']}; systemctl restart containerd")
        finally:
            kube.on_node("systemctl", "start", "kubelet")
        pod = kube.wait_for_pod("Failed", task_id=task("orders"))
    finally:
        airflow.server.process("scheduler").resume()
    assert "ContainerStatusUnknown" in str(pod["status"]["containerStatuses"])  # as its state, or as its last one
    run.wait()
    assert rows(warehouse, "orders") == 1
    # The kubelet may start the collector again, which then finds the journal.
    assert run.state == "success" or "may already have written rows" in first_line(run, "orders")
    kube.assert_clean(60)
