"""What the chart renders, for the set-ups that are not deployed here."""

import pytest
import yaml

from cosmos_k8s.image.programs import ProgramError
from e2e.helm.deployed import ROOT, Helm


@pytest.fixture
def render(cluster):
    def render(**values):
        text = Helm(cluster, "data")("template", "dbt", ROOT / "helm/cosmos-k8s", "--kube-version=1.29", values=values)
        return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}

    return render


@pytest.mark.parametrize(
    ("airflow", "accounts"),
    [
        ({"executors": ["CeleryExecutor"]}, ["airflow-worker"]),
        ({"release": "etl", "executors": ["LocalExecutor"]}, ["etl-airflow-scheduler"]),
        (
            {"release": "my-airflow", "executors": ["KubernetesExecutor", "CeleryExecutor"]},
            ["my-airflow-worker", "my-airflow-worker-kubernetes"],
        ),
        ({"taskServiceAccounts": ["123"]}, ["123"]),
    ],
)
def test_only_the_accounts_that_run_tasks_are_bound(render, airflow, accounts):
    subjects = render(airflow=airflow)["RoleBinding", "dbt-tasks"]["subjects"]
    assert [(each["name"], each["namespace"]) for each in subjects] == [(name, "data") for name in accounts]


def test_by_default_everything_is_in_airflows_namespace_and_annotations_stay_text(render):
    annotations = {"iam.gke.io/gcp-service-account": "{{ x }}: #y"}
    objects = render(serviceAccount={"annotations": annotations, "imagePullSecrets": ["registry"]})
    assert {each["metadata"]["namespace"] for each in objects.values()} == {"data"}
    account = objects["ServiceAccount", "dbt"]
    assert (account["metadata"]["annotations"], account["imagePullSecrets"]) == (annotations, [{"name": "registry"}])


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"pods": {"namspace": "dbt"}}, "namspace"),
        ({"airflow": {"executors": ["Celery"]}}, "CeleryExecutor"),
        ({"quota": {"pods": 5}}, "set pods.namespace"),
        ({"limitRange": {"max": {"cpu": 1}}}, "set pods.namespace"),
    ],
)
def test_a_mistake_in_the_values_is_named(render, values, named):
    with pytest.raises(ProgramError, match=named):
        render(**values)
