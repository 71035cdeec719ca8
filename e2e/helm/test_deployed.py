"""Airflow deployed by Helm, with our chart beside it."""

import json
from dataclasses import replace

import pytest

from cosmos_k8s.backends.kubernetes.probes import RULES
from e2e.faults.support import TABLE, project, task
from e2e.harness.gate import HELD, Gate
from e2e.harness.kube import Kube
from e2e.helm.deployed import RELEASE, ROOT, Helm

CHART = ROOT / "helm/cosmos-k8s"
MODELS = project(orders=TABLE + HELD)


@pytest.fixture
def deployed(_session):
    return _session[0]


@pytest.fixture
def add_dag(airflow, deployed, images, warehouse):
    def add(mode="kubernetes", image=None, warehouse=warehouse, **operator_args):
        deployed.write_dag("manifest.json", images(MODELS).manifest.read_text())
        names = {"MANIFEST": "/opt/airflow/dags/manifest.json", "MODE": mode, "ARGS": operator_args}
        return airflow.dbt_dag(image or images(MODELS), warehouse, "operator_args=ARGS", **names)

    return add


@pytest.fixture(scope="module")
def chart(_session, cluster, images):
    """Installs or upgrades our chart, and returns its notes."""
    name = _session[0].name
    values = {"airflow": {"release": RELEASE}, "pods": {"namespace": f"{name}-dbt"}, "image": images.base}

    def upgrade(**more):
        return Helm(cluster, name)("upgrade", "--install", "dbt", CHART, values=values | more)

    yield upgrade
    cluster.kubectl("delete", "namespace", f"{name}-dbt", "--ignore-not-found", "--wait=false")


@pytest.fixture
def kube(deployed, cluster):
    kube = Kube(cluster, f"{deployed.name}-dbt")
    yield kube
    kube.close()


def test_without_the_chart_the_task_and_doctor_name_the_missing_right(deployed, add_dag):
    dag = add_dag(namespace=deployed.name)
    run = dag.trigger()
    code, output = deployed.doctor("--dag", dag.dag_id)
    rule = '{apiGroups: [""], resources: [secrets], verbs: [create]}'
    assert (code, output.count("FAIL"), rule in output) == (1, 1, True), output
    assert rule in run.wait("failed").xcom("prepare")["failure"]["message"]


def test_one_install_is_enough_for_each_executor_and_mode(deployed, chart, add_dag, new_warehouse, kube):
    assert "None of them exists" not in chart()
    assert "Succeeded" in Helm(deployed.cluster, deployed.name)("test", "dbt")
    for account in ("scheduler", "worker"):
        user = f"--as=system:serviceaccount:{deployed.name}:{RELEASE}-airflow-{account}"
        rows = [line.split(None, 3) for line in kube("auth", "can-i", "--list", user).splitlines()[1:]]
        held = {row[0]: set(row[3].strip("[]").split()) for row in rows if row[0].isalpha() or row[0][:5] == "pods/"}
        assert held == {resource: set(verbs) for resource, verbs in RULES.items()}

    ways = [(executor, mode) for executor in ("Local", "Kubernetes") for mode in ("kubernetes", "kubernetes_warm")]
    warehouses = [new_warehouse() for _ in ways]
    gate = Gate(warehouses[2])
    runs = [
        add_dag(mode, warehouse=each, executor=f"{executor}Executor", deferrable=each is warehouses[2]).trigger()
        for (executor, mode), each in zip(ways, warehouses, strict=True)
    ]
    runs[2].wait_task(task("orders"), "deferred")
    gate.wait_for("orders")
    gate.open()
    for (executor, mode), run, warehouse in zip(ways, runs, warehouses, strict=True):
        assert run.wait("success").task(task("orders"))["executor"] == f"{executor}Executor"
        assert warehouse.sql("select x from analytics.orders") == [(1,)]
        assert run.xcom(task("orders"), "pod_name").startswith("dbt-warm") == (mode == "kubernetes_warm")
    assert "The trigger gave up" not in runs[2].log(task("orders"))

    (namespace,) = kube.get("namespaces", f"--field-selector=metadata.name={kube.namespace}")
    assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    assert {pod["spec"]["serviceAccountName"] for pod in kube.pods()} == {"dbt"}
    kube.assert_clean()


def test_doctor_tells_a_sound_dag_from_each_fault(deployed, chart, add_dag, images, warehouse, new_warehouse, kube):
    chart()
    refused = new_warehouse()
    refused.set_connection(password="not-the-password")
    deployed.cluster.on_node("find", f"{deployed.home}/dags", "-name", "*.py", "-delete")
    sound, missing = add_dag(), replace(images(MODELS), tag="localhost/none:1")
    faults = {
        "pod admission": (add_dag(hostnetwork=True), "violates PodSecurity"),
        "its project matches": (add_dag(image=images(project(other="select 1"))), "model.shop.orders"),
        "the warehouse login": (add_dag(warehouse=refused), "password authentication failed"),
        "image localhost/none:1": (add_dag(image=missing, image_pull_policy="Never"), "cannot be pulled"),
    }
    code, output = deployed.doctor()
    findings = output.replace("\n       ", " ").splitlines()
    assert code == 1
    assert f"ok   {sound.dag_id}: the warehouse login works from a pod" in findings, output
    for check, (dag, cause) in faults.items():
        failed = [line for line in findings if line.startswith(f"FAIL {dag.dag_id}")]
        assert failed and all(check in line and cause in line for line in failed), output
    assert "not-the-password" not in output
    assert warehouse.sql("select from pg_namespace where nspname = 'analytics'") == []
    kube.assert_clean()


def test_an_upgrade_adds_limits_the_sweeper_leaves_kept_pods_and_uninstall_takes_what_the_chart_made(
    deployed, chart, add_dag, cluster, kube
):
    chart()
    chart(
        quota={"requests.memory": "4Gi", "limits.memory": "8Gi"},
        limitRange={"default": {"memory": "1Gi"}},
        networkPolicy={"enabled": True, "egress": [{"ports": [{"port": 5432}]}]},
        sweeper={"afterHours": 0},
    )
    assert len(kube.get("resourcequotas,limitranges,networkpolicies")) == 3
    finished = add_dag(on_finish_action="keep_pod").trigger().wait("success")
    kept = {finished.xcom(task_id, "pod_name") for task_id in ("prepare", task("orders"))}

    kube("create", "job", "sweep", "--from=cronjob/dbt-sweeper")
    kube("wait", "job/sweep", "--for=condition=Complete", "--timeout=60s")
    left = {pod["metadata"]["name"] for pod in kube.get("pods", "--selector=!job-name")}
    assert left == kept

    Helm(cluster, deployed.name)("uninstall", "dbt")
    kinds = "roles,rolebindings,serviceaccounts,secrets,configmaps,cronjobs,clusterroles,clusterrolebindings"
    for selector in ("app.kubernetes.io/instance=dbt", "owner=helm,name=dbt"):
        assert json.loads(cluster.kubectl("get", kinds, "-A", "-l", selector, "-o=json"))["items"] == []
