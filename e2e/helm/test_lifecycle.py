"""What Helm and the sweeper delete, on a real cluster. No Airflow is needed."""

import json
import secrets
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from cosmos_k8s.backends.kubernetes import names
from e2e.harness.kube import Kube
from e2e.helm.deployed import ROOT, Helm

CHART = ROOT / "helm/cosmos-k8s"


@pytest.fixture
def home(cluster):
    """The release's namespace. Every other one that a test makes starts with its name."""
    name = f"chart-{secrets.token_hex(3)}"
    cluster.kubectl("create", "namespace", name)
    yield name
    cluster.kubectl("delete", "namespace", name, f"{name}-a", f"{name}-b", "--ignore-not-found", "--wait=false")


@pytest.fixture(params=["this chart", "0.2.0"])
def installed(request, cluster, home, tmp_path):
    """A release whose pods' namespace holds a Secret of the user's."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    if request.param == "0.2.0":
        shutil.copy(Path(__file__).with_name("namespace-0.2.0.yaml"), chart / "templates/namespace.yaml")
    helm = Helm(cluster, home)
    helm("install", "dbt", chart, f"--set=pods.namespace={home}-a")
    cluster.kubectl("create", "secret", "generic", "mine", f"--namespace={home}-a")
    return helm


def assert_kept(cluster, namespace):
    found = json.loads(cluster.kubectl("get", "namespace", namespace, "--output=json"))
    assert found["status"]["phase"] == "Active"
    assert found["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    cluster.kubectl("get", "secret", "mine", f"--namespace={namespace}")


@pytest.mark.parametrize("change", ["HOME-b", "", "HOME-a,pods.createNamespace=false", "HOME-a"])
def test_no_upgrade_or_uninstall_takes_the_users_secrets(installed, cluster, home, change):
    upgrade = ("upgrade", "dbt", CHART, f"--set=pods.namespace={change.replace('HOME', home)}")
    for step in (upgrade, upgrade, ("uninstall", "dbt")):
        installed(*step)
        assert_kept(cluster, f"{home}-a")
    assert not cluster.kubectl("get", "roles,rolebindings,cronjobs", f"--namespace={home}-a")
    installed("install", "dbt", CHART, f"--set=pods.namespace={home}-a")
    assert_kept(cluster, f"{home}-a")


def test_an_upgrade_needs_no_right_outside_the_releases_namespace(cluster, home):
    cluster.kubectl("create", "rolebinding", "owner", "--clusterrole=admin", "--user=owner", f"--namespace={home}")
    for _ in range(2):
        Helm(cluster, home)("upgrade", "--install", "dbt", CHART, "--kube-as-user=owner")


def test_the_sweeper_takes_only_our_pods_that_have_ended(cluster, images, home):
    Helm(cluster, home)("install", "dbt", CHART, values={"image": images.base, "sweeper": {"afterHours": 0}})
    task = {names.TASK_ID: "orders"}
    pods = {
        "stray": ("Succeeded", names.MANAGED_BY, task),
        "running": ("Running", names.MANAGED_BY, task),
        "kept": ("Succeeded", names.MANAGED_BY, task | {names.KEEP: "true"}),
        "foreign": ("Succeeded", {}, {}),
        "labelled-for-the-network-policy": ("Succeeded", names.MANAGED_BY, {}),
    }
    with closing(Kube(cluster, home)) as kube:
        for name, (phase, labels, annotations) in pods.items():
            container = {"name": "a", "image": images.base, "command": ["sleep", "600" if phase == "Running" else "0"]}
            spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0, "containers": [container]}
            metadata = {"name": name, "labels": labels, "annotations": annotations}
            kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        for name, (phase, _, _) in pods.items():
            kube("wait", f"pod/{name}", f"--for=jsonpath={{.status.phase}}={phase}", "--timeout=120s")
        kube("create", "job", "sweep", "--from=cronjob/dbt-sweeper")
        kube("wait", "job/sweep", "--for=condition=Complete", "--timeout=120s")
        assert {pod["metadata"]["name"] for pod in kube.get("pods", "--selector=!job-name")} == pods.keys() - {"stray"}
