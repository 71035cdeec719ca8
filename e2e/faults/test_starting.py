"""Pods that cannot start, wait too long, or outgrow their memory."""

import json
import time

import pytest

from e2e.faults.support import TABLE, ballast, first_line, make_dag, outcome, project, rows, task, with_settings
from e2e.harness import wait_for

ONE = TABLE + "select 1 as x"
ALLOW = "execution_config=ExecutionConfig(image=IMAGE, allow_model_settings=['image', 'image_pull_policy', 'cmds'])"


def limited(sql, memory, **more):
    return with_settings(sql, container_resources={"limits": {"memory": memory}}, **more)


@pytest.mark.slow
def test_each_pod_that_cannot_start_says_why_and_only_a_curable_one_is_retried(
    airflow, images, warehouse, kube, deferrable
):
    no_python = images(project(other=ONE), config={"Env": ["PATH=/nowhere"]})
    models = project(
        # The cluster has no route out, so a registry cannot be asked.
        no_image=with_settings(ONE, image="localhost/no-such-image:1", image_pull_policy="Never"),
        no_python=with_settings(ONE, image=no_python.tag),
        too_big=with_settings(ONE, container_resources={"requests": {"cpu": 500}}, schedule_timeout_seconds=3),
        no_dbt=with_settings(ONE, cmds=["sh", "-c", "exit 3"], retries=0),
    )
    run = make_dag(airflow, images(models), warehouse, ALLOW, deferrable=deferrable).trigger().wait("failed")

    assert outcome(run, "no_image") == ("failed", 1, "image")
    assert "localhost/no-such-image:1 cannot be pulled" in first_line(run, "no_image")
    assert outcome(run, "no_python") == ("failed", 1, "image")
    assert "needs Python" in first_line(run, "no_python")
    assert max(run.task(task(model))["duration"] for model in ("no_image", "no_python")) < 30
    assert outcome(run, "too_big") == ("failed", 2, "unschedulable")
    assert "Insufficient cpu" in first_line(run, "too_big")
    assert outcome(run, "no_dbt") == ("failed", 1, "pod")
    assert "exit code 3" in first_line(run, "no_dbt")
    assert ("collector" in first_line(run, "no_dbt")) == (deferrable or not airflow.warm)
    kube.assert_clean()


@pytest.mark.own_pods
def test_a_pod_that_gets_room_too_late_never_runs_dbt(airflow, images, cluster, warehouse, kube):
    """Its worker is dead, so nobody deletes it when its time is up."""
    source = """
        from airflow.sdk import DAG
        from cosmos_k8s import *
        with DAG(DAG_ID):
            DbtRunOperator(
                task_id="late", image=IMAGE, profile_config=ProfileConfig(conn_id=CONN_ID, profile_args=SCHEMA),
                node_selector={"room": DAG_ID}, schedule_timeout_seconds=6, startup_timeout_seconds=STARTUP,
            )
    """
    names = {"IMAGE": images(project(orders=ONE)).tag, "CONN_ID": warehouse.conn_id, "SCHEMA": {"schema": "analytics"}}
    run = airflow.dag(source, STARTUP=1, **names).trigger()
    pod = kube.wait_for_pod("Pending", task_id="late")
    wait_for(lambda: kube.get("secrets"), "the pod's Secret")
    run.kill("late")
    run.wait("failed")
    time.sleep(max(float(pod["metadata"]["annotations"]["cosmos-k8s/start-by"]) + 1 - time.time(), 0))
    kube("label", "node", cluster.node, f"room={run.dag_id}", "--overwrite")
    pod = kube.wait_for_pod("Failed", task_id="late")
    assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 2
    assert pod["spec"]["activeDeadlineSeconds"] == 24 * 3600
    assert warehouse.tables() == {}

    airflow.dag(source, run.dag_id, STARTUP=60, **names)
    run.clear("late").wait("success")
    kube.assert_clean()


@pytest.mark.slow
def test_a_model_that_outgrows_its_memory_gets_more_up_to_a_cap(airflow, images, warehouse, kube, deferrable):
    models = project(
        grows=limited(ballast(150) + ONE, "200Mi"), capped=limited(ballast(900) + ONE, "200Mi", max_memory="300Mi")
    )
    run = make_dag(airflow, images(models), warehouse, retries=3, deferrable=deferrable).trigger().wait("failed")

    assert "grows ran out of memory at 200Mi; raise container_resources.limits.memory" in run.log(task("grows"), 1)
    assert outcome(run, "grows") == ("success", 2, None)
    usage = run.xcom(task("grows"))["usage"]
    assert 200 * 2**20 < usage["peak_memory_bytes"] < 400 * 2**20
    assert usage["cpu_seconds"] > 0
    assert usage["requests"] == {"cpu": "250m", "memory": "400Mi"}
    assert outcome(run, "capped") == ("failed", 2, "out_of_memory")
    assert "at 300Mi" in first_line(run, "capped") and "max_memory" in first_line(run, "capped")
    kube.assert_clean()


@pytest.mark.own_pods
@pytest.mark.slow
def test_ten_models_share_a_quota_for_two(airflow, images, warehouse, kube, deferrable):
    kube.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "two"}, "spec": {"hard": {"cpu": "600m"}}}
    )
    wait_for(lambda: kube.get("resourcequotas")[0]["status"].get("used"), "the quota to take effect")
    models = project(**{f"m{n}": ONE for n in range(10)})
    models |= project(never=with_settings(ONE, container_resources={"requests": {"cpu": 1}}))
    run = make_dag(airflow, images(models), warehouse, deferrable=deferrable).trigger().wait("failed")
    assert {(outcome(run, f"m{n}"), rows(warehouse, f"m{n}")) for n in range(10)} == {(("success", 1, None), 1)}
    assert any("more for room" in run.log(task(f"m{n}")) for n in range(10))
    assert outcome(run, "never") == ("failed", 1, "quota")
    kube.assert_clean()


def test_a_missing_right_fails_at_once_and_names_the_rule(airflow, images, warehouse, kube):
    rules = json.loads(kube("get", "role/airflow", "--output=json"))["rules"]
    fewer = [rule for rule in rules if not {"secrets", "pods/exec"} & set(rule["resources"])]
    kube("patch", "role/airflow", "--patch", json.dumps({"rules": fewer}))
    try:
        run = make_dag(airflow, images(project(orders=ONE)), warehouse).trigger().wait("failed")
    finally:
        kube("patch", "role/airflow", "--patch", json.dumps({"rules": rules}))
    failure = run.xcom("prepare")["failure"]
    assert (failure["kind"], run.task("prepare")["try_number"]) == ("permission", 1)
    needed = "resources: [pods/exec]" if airflow.warm else "resources: [secrets], verbs: [create]"
    assert needed in failure["message"].splitlines()[0]
    kube.assert_clean()
