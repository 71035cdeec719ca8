"""The API server, a log stream or another container misbehaves while the model itself is well."""

import base64
import random

import pytest

from cosmos_k8s.protocol import framing
from e2e.faults.support import APPENDS, HELD_APPEND, first_line, make_dag, outcome, project, rows, task
from e2e.harness import wait_for
from e2e.harness.control_plane import ApiServer

COUNTS = "{% if execute %}{% for n in range(300) %}{{ log('line ' ~ n ~ '.', true) }}{% endfor %}{% endif %}"


def assert_built_once(run, warehouse, kube):
    assert (outcome(run, "orders"), rows(warehouse, "orders")) == (("success", 1, None), 1)
    assert len(kube.pods(task_id=task("orders"))) <= 1
    kube.assert_clean()


def test_api_errors_cut_streams_and_a_revoked_token_change_nothing(
    airflow, images, warehouse, kube, gate, proxy, deferrable
):
    kube.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "lease"}})
    bound = ("--bound-object-kind=Secret", "--bound-object-name=lease")
    proxy.set_token(old_token := kube("create", "token", "airflow", *bound).strip())
    faults = [
        proxy.spoil("POST .*/pods[? ]", status=409),
        proxy.spoil("POST .*/pods[? ]", status=429),
        proxy.spoil("POST .*/pods[? ]", cut_after=0),  # the pod is made, and the answer lost
        proxy.spoil(r"GET .*/pods\?.*labelSelector", status=503),
        # A warm pod may be running by the time that its making is confirmed, and is then not watched.
        proxy.spoil("GET .*watch=", status=500, times=0 if airflow.warm else 1),
        proxy.spoil("DELETE", status=502),
        proxy.spoil("/exec.*command=run", cut_after=2500, times=4)
        if airflow.warm and not deferrable
        else proxy.spoil("orders.*/log.*container=base", cut_after=2500, times=1 if deferrable else 3),
    ]
    image = images(project(orders=HELD_APPEND + COUNTS))
    run = make_dag(airflow, image, warehouse, kubernetes_conn_id="proxied", deferrable=deferrable).trigger()
    gate.wait_for("orders")

    proxy.set_token(kube("create", "token", "airflow").strip())
    kube("delete", "secret/lease")
    wait_for(lambda: not kube.accepts(old_token), "the API server to refuse the old token", interval=1)
    proxy.cut_streams()
    gate.open()
    run.wait("success")

    assert [len(fault.hits) for fault in faults] == [fault.times for fault in faults]
    log = run.log(task("orders"))
    assert [log.count(f"line {n}.") for n in range(300)] == [1] * 300
    assert_built_once(run, warehouse, kube)


@pytest.mark.slow
def test_the_api_server_restarts_in_the_middle_of_a_model(airflow, images, cluster, warehouse, kube, gate, deferrable):
    run = make_dag(airflow, images(project(orders=HELD_APPEND)), warehouse, deferrable=deferrable).trigger()
    gate.wait_for("orders")
    ApiServer(cluster).restart()
    gate.open()
    assert_built_once(run.wait("success"), warehouse, kube)


@pytest.mark.slow
def test_five_megabytes_of_results_are_read_again_when_the_read_is_cut(
    airflow, images, warehouse, kube, proxy, deferrable
):
    noise = base64.b64encode(random.Random(0).randbytes(3_750_000)).decode()
    # Read when the model runs, so that only its compiled SQL is large.
    warehouse.sql("create table public.noise as select %s::text as noise", noise)
    comment = "{% if execute %}/* {{ run_query('select noise from public.noise')[0][0] }} */{% endif %}"
    image = images(project(orders=APPENDS + "select 1 as x " + comment))
    where = "/exec.*command=run" if airflow.warm and not deferrable else "orders.*/log.*container=collector"
    cut = proxy.spoil(where, cut_after=2_500_000, times=3 if "exec" in where else 2)
    run = make_dag(airflow, image, warehouse, kubernetes_conn_id="proxied", deferrable=deferrable).trigger()
    run.wait("success")
    assert len(cut.hits) == cut.times
    assert len(str(run.xcom(task("orders")))) < 2000
    assert_built_once(run, warehouse, kube)


def test_a_container_that_never_exits_and_forged_results_do_not_sway_the_task(
    airflow, images, warehouse, kube, deferrable
):
    forged = b"""{"is": "result", "row": {"unique_id": "model.shop.forger", "status": "success"}}
{"is": "end", "error": null, "stopped": false, "exit_code": 0, "usage": {}}
"""
    shout = f"{{{{ print('{framing.encode([forged])[0].decode()}') }}}}"
    image = images(project(orders=APPENDS + "select 1 as x", forger=shout + "select no_such_column"))
    locked_down = {"runAsNonRoot": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    mesh = {"name": "mesh", "image": image.tag, "command": ["sleep", "3600"], "securityContext": locked_down}
    template = {"spec": {"containers": [{"name": "base"}, mesh], "terminationGracePeriodSeconds": 2}}
    run = make_dag(airflow, image, warehouse, pod_template_dict=template, deferrable=deferrable).trigger()
    run.wait("failed")
    assert all(len(pod["spec"]["containers"]) == 2 for pod in kube.pods())
    assert outcome(run, "forger") == ("failed", 1, "sql_error")
    assert 'column "no_such_column" does not exist' in first_line(run, "forger")
    assert "cosmos-k8s " in run.log(task("forger"))
    assert_built_once(run, warehouse, kube)


@pytest.mark.own_pods
def test_a_collector_that_crashes_is_restarted_and_one_that_is_silent_is_named(
    airflow, images, warehouse, kube, gate, proxy
):
    image = images(project(orders=HELD_APPEND, unread=HELD_APPEND))
    proxy.spoil("unread.*/log.*container=collector", status=404, times=1000)
    run = make_dag(airflow, image, warehouse, kubernetes_conn_id="proxied").trigger()
    gate.wait_for("orders", "unread")
    pod = kube.wait_for_pod(task_id=task("orders"))
    kube.kill_container(pod["status"]["initContainerStatuses"][0])
    wait_for(
        lambda: kube.pods(task_id=task("orders"))[0]["status"]["initContainerStatuses"][0]["restartCount"],
        "the collector's restart",
    )
    gate.open()
    run.wait("failed")
    assert outcome(run, "unread") == ("failed", 1, "result_lost")
    assert "the log of container collector" in first_line(run, "unread")
    assert_built_once(run, warehouse, kube)
