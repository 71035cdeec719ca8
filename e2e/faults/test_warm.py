"""What is particular to warm pods. `--mode kubernetes_warm` runs the other tests with them."""

import json
import signal

import pytest

from e2e.faults.support import APPENDS, HELD_APPEND, HELD_TABLE, TABLE, ballast, make_dag, outcome, project, rows, task
from e2e.faults.support import with_settings as settings
from e2e.harness import wait_for
from e2e.harness.gate import HELD

ONE = TABLE + "select 1 as x"


def warm(**more):
    return f"execution_config=ExecutionConfig(image=IMAGE, execution_mode='kubernetes_warm', **{more})"


def warm_pods(kube):
    return [pod for pod in kube.pods() if "cosmos-k8s/warm" in pod["metadata"]["labels"]]


def test_tasks_share_a_pod_but_not_their_vars_environment_or_fate(airflow, images, warehouse, kube, gate):
    echo = TABLE + """select '{{ var("who", "nobody") }}' as who, '{{ env_var("TONE", "none") }}' as tone"""
    models = project(
        first=echo,
        second=echo + " from {{ ref('first') }} where {{ graph.nodes | length if execute else 0 }} = 6",
        sized=settings(ONE, container_resources={"requests": {"cpu": "123m"}}),
        cancelled=HELD_TABLE,
        adopted=HELD_APPEND,
    )
    models["dbt_project.yml"] = """{name: shop, profile: shop,
        on-run-end: "create table if not exists public.ended as select {{ results | length }} as n"}"""
    before = """
        def intercept(context, operator):
            if operator.task_id.startswith("first"):
                operator.vars["who"], operator.env["TONE"] = "me", "loud"
    """
    arguments = warm(warm_pod_resources={"requests": {"cpu": 0.3}})
    arguments += ', operator_args={"interceptors": [intercept], "retries": 1, "retry_delay": 0}'
    run = airflow.dbt_dag(images(models), warehouse, arguments, before).trigger()
    gate.wait_for("cancelled", "adopted")
    query = gate.waiting("adopted")
    run.mark(task("cancelled"))
    run.kill(task("adopted"))
    wait_for(lambda: not gate.waiting("cancelled"), "the cancelled query to end", 15)
    wait_for(lambda: "Taking over" in run.log(task("adopted"), 2), "the retry to take over", interval=1)
    assert gate.waiting() == query
    gate.open()
    run.wait("failed")

    assert (outcome(run, "adopted"), rows(warehouse, "adopted")) == (("success", 2, None), 1)
    assert warehouse.sql("select * from analytics.first, analytics.second") == [("me", "loud", "nobody", "none")]
    assert warehouse.sql("select n from ended") == [(5,)]
    assert [run.xcom(task(model))["parse"] for model in ("second", "sized")] == ["partial", "partial"]
    assert "OK created sql table model analytics.second" in run.log(task("second"))
    assert [pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] for pod in kube.pods()] == ["300m", "123m"]
    assert warehouse.password not in str(kube.pods())
    kube.assert_clean()


def test_a_deleted_pod_is_replaced_and_a_model_that_exhausts_one_gets_its_own(airflow, images, warehouse, kube, gate):
    models = project(held=APPENDS + HELD, hungry=ballast(500) + TABLE + "select * from {{ ref('held') }}")
    arguments = warm(warm_pod_resources={"limits": {"memory": "400Mi"}})
    run = make_dag(airflow, images(models), warehouse, arguments).trigger()
    gate.wait_for("held")
    first = gate.waiting()
    kube("delete", "pod", kube.pod_of(run, task("held")), "--wait=false")
    wait_for(lambda: set(gate.waiting()) - set(first), "the retry's query")
    assert len(gate.waiting()) == 1
    gate.open()
    run.wait("success")

    assert (outcome(run, "held"), rows(warehouse, "held")) == (("success", 2, None), 1)
    assert outcome(run, "hungry") == ("success", 1, None)
    assert "runs again in a pod of its own" in run.log(task("hungry"))
    assert (len(warm_pods(kube)), len(kube.pods(task_id=task("hungry")))) == (2, 1)
    kube.assert_clean()


@pytest.mark.slow
def test_an_idle_pod_ends_and_the_next_tasks_start_as_many_as_are_allowed(airflow, images, warehouse, kube, tmp_path):
    source = """
        import os, time
        from airflow.sdk import task
        from cosmos_k8s import *
        dag = DbtDag(
            DAG_ID,
            project_config=ProjectConfig(manifest_path=MANIFEST),
            profile_config=ProfileConfig(conn_id=CONN_ID, profile_args={"schema": "analytics"}),
            execution_config=ExecutionConfig(
                image=IMAGE, execution_mode="kubernetes_warm", warm_pods=2, warm_idle_seconds=5
            ),
        )

        @task(dag=dag)
        def pause():
            while not os.path.exists(SIGNAL):
                time.sleep(0.1)

        pause() >> list(dag.tasks_map.values())
    """
    image = images(project(**{f"m{n}": ONE for n in range(6)}), config={"User": "root"})
    names = {"IMAGE": image.tag, "MANIFEST": str(image.manifest), "CONN_ID": warehouse.conn_id}
    run = airflow.dag(source, SIGNAL=str(tmp_path / "go"), **names).trigger()
    kube.wait_for_pod("Succeeded")
    earlier = len(kube.pods())
    (tmp_path / "go").touch()
    run.wait("success")
    assert len({pod["metadata"]["labels"]["cosmos-k8s/warm"] for pod in kube.pods()[earlier:]}) == 2
    assert {(outcome(run, f"m{n}"), run.xcom(task(f"m{n}"))["parse"]) for n in range(6)} == {
        (("success", 1, None), "partial")
    }
    kube.assert_clean()


def test_after_its_worker_is_killed_finish_adopts_the_hooks_and_they_run_once(airflow, images, warehouse, gate):
    hooks = ["select nextval('public.ends')", HELD]
    files = project(one=ONE) | {"dbt_project.yml": json.dumps({"name": "shop", "profile": "shop", "on-run-end": hooks})}
    warehouse.sql("create sequence public.ends")
    run = make_dag(airflow, images(files), warehouse, warm()).trigger()
    wait_for(gate.waiting, "the hook to reach the gate")
    run.kill("finish")
    wait_for(lambda: "Taking over" in run.log("finish", 2), "the retry to take over", interval=1)
    gate.open()
    run.wait("success")
    assert warehouse.sql("select last_value from public.ends") == [(1,)]


def test_a_task_that_is_told_to_stop_ends_at_once_and_its_idle_pod_follows(airflow, images, warehouse, kube, gate):
    dag = make_dag(airflow, images(project(held=HELD_TABLE)), warehouse, warm(warm_idle_seconds=15), retry_delay=600)
    run = dag.trigger()
    gate.wait_for("held")
    pod = kube.pod_of(run, task("held"))
    run.kill(task("held"), signal.SIGTERM)
    run.wait_task(task("held"), "up_for_retry", timeout=20)
    assert not gate.waiting()
    wait_for(lambda: kube("get", "pod", pod, "--output=jsonpath={.status.phase}") == "Succeeded", "the pod's end", 45)
