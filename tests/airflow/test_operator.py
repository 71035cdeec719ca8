"""What a task works out before it needs a cluster."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from airflow.providers_manager import ProvidersManager

from cosmos_k8s import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig
from cosmos_k8s.airflow.task.form import Form
from cosmos_k8s.airflow.task.invocation import invocation_of
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.protocol.reruns import may_append


@pytest.fixture
def make(awkward_manifest):
    def make(operator_args=None, **execution):
        return DbtDag(
            "shop",
            project_config=ProjectConfig(manifest_path=awkward_manifest),
            profile_config=ProfileConfig(conn_id="warehouse"),
            execution_config=ExecutionConfig(image="shop:1", **execution),
            operator_args=operator_args,
        )

    return make


def test_a_tasks_final_pod_can_be_printed(make):
    dag = make({"namespace": "data", "env_vars": {"DAY": "{{ ds }}"}, "node_selector": {"team": "data"}})
    pod = yaml.safe_load(dag.task_for("daily_orders").render_pod())
    [base] = pod["spec"]["containers"]
    assert (pod["metadata"]["namespace"], pod["spec"]["nodeSelector"]) == ("data", {"team": "data"})
    assert (base["image"], base["env"]) == ("shop:1", [{"name": "DAY", "value": "{{ ds }}"}])
    assert base["resources"]["limits"] == {"cpu": "1", "memory": "512Mi"}
    assert [container["name"] for container in pod["spec"]["initContainers"]] == ["collector"]


def test_only_a_model_with_resources_of_its_own_is_kept_out_of_warm_pods(make):
    dag = make({"container_resources": {"requests": {"cpu": 1}}}, execution_mode="kubernetes_warm")
    assert (dag.task_for("daily_orders").own_pod, dag.task_for("orders").own_pod) == (True, False)


def test_a_warm_pods_size_is_checked_when_the_file_loads(make):
    with pytest.raises(ConfigError, match=r"warm_pod_resources.*2GB"):
        make(warm_pod_resources={"limits": {"memory": "2GB"}})


@pytest.mark.parametrize(
    ("unique_id", "status", "expected"),
    [
        ("model.awkward.stg_customers", "success", "no-op"),
        ("model.awkward.stg_customers", "error", "skipped"),
        ("model.awkward.feed_count", "error", "no-op"),
    ],
)
def test_the_end_hook_sees_an_exposure_as_skipped_only_below_a_failure(make, unique_id, status, expected):
    run = make().get_task("finish").dbt_run
    results = run.no_op_results(set(run.plan.selected), [{"unique_id": unique_id, "status": status}])
    assert [(each["unique_id"], each["status"]) for each in results] == [("exposure.awkward.board_pack", expected)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [({}, ("dbt", "runner")), ({"service_account_name": "own"}, ("dbt", "own")), ({"namespace": "own"}, ("own", None))],
)
def test_airflows_configuration_gives_the_namespace_and_its_account(make, monkeypatch, arguments, expected):
    monkeypatch.setenv("AIRFLOW__COSMOS_K8S__NAMESPACE", "dbt")
    monkeypatch.setenv("AIRFLOW__COSMOS_K8S__SERVICE_ACCOUNT_NAME", "runner")
    pod = yaml.safe_load(make(arguments).task_for("orders").render_pod())
    assert (pod["metadata"]["namespace"], pod["spec"].get("serviceAccountName")) == expected


@pytest.mark.parametrize("sizes", ["{large: 1}", '{"large": "4Gi"}', '{"large": {"retrys": 1}}'])
def test_a_mistake_in_the_configured_sizes_names_that_setting(make, monkeypatch, sizes):
    monkeypatch.setenv("AIRFLOW__COSMOS_K8S__SIZES", sizes)
    with pytest.raises(ConfigError, match=r"\[cosmos_k8s\] sizes"):
        make()


def test_registering_imports_none_of_the_operators():
    code = "import sys, cosmos_k8s.provider, cosmos_k8s.airflow.ui.plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"cosmos_k8s.settings.config", "cosmos_k8s.airflow.ui.routes", "kubernetes"}.intersection(loaded)
    assert "cosmos_k8s" in dict(ProvidersManager().provider_configs)["cosmos-k8s"]


def test_a_task_sends_the_rerun_rules_and_tells_mapped_instances_apart(make):
    def invocation(map_index):
        ti = SimpleNamespace(dag_id="shop", task_id="finish", run_id="1", map_index=map_index)
        return invocation_of(make().get_task("finish"), {"ti": ti}, Profile({}, None, "prod"), Form(), "test")

    assert invocation(0).trace != invocation(1).trace
    assert "airflow_map_index" not in invocation(-1).trace
    assert not may_append({"materialized": "incremental", "unique_key": "id"}, "postgres", invocation(-1).rerun_rules)
