import copy
from datetime import timedelta

import pytest
import yaml
from kubernetes.client import models as k8s

from cosmos_k8s.errors import ConfigError
from cosmos_k8s.settings.config import ExecutionConfig, ProfileConfig
from cosmos_k8s.settings.layers import ALWAYS_ALLOWED, Settings
from cosmos_k8s.settings.values import Verbatim, detached

GRANTING = ["image", "service_account_name", "volumes", "volume_mounts", "env_vars", "env_from", "secrets", "labels"]
KNOWN = {*ALWAYS_ALLOWED, *GRANTING, "vars", "outlets", "image_pull_secrets", "annotations"}
PROFILE = ProfileConfig(conn_id="warehouse", profile_args={"schema": "analytics", "warehouse": "small"})


def resolve(meta="{}", operator_args=None, profile=PROFILE, **execution):
    settings = Settings(operator_args or {}, ExecutionConfig(**execution), profile, KNOWN)
    return settings.for_node("model.shop.orders", yaml.safe_load(meta))


def test_each_layer_changes_only_the_keys_it_names():
    found = resolve(
        "{size: large, operator_kwargs: {container_resources: {limits: {cpu: 4}}, node_selector: {spot: false}}}",
        {
            "container_resources": k8s.V1ResourceRequirements(requests={"cpu": "100m", "memory": "1Gi"}),
            "node_selector": {"team": "data", "spot": "true"},
            "retries": 1,
        },
        sizes={"large": {"container_resources": {"requests": {"memory": "8Gi"}, "limits": {"cpu": 2}}, "retries": 3}},
    )
    assert found.arguments == {
        "container_resources": k8s.V1ResourceRequirements(
            requests={"cpu": "100m", "memory": "8Gi"}, limits={"cpu": "4"}
        ),
        "node_selector": {"team": "data", "spot": "false"},
        "retries": 3,
    }
    assert found.profile_config == PROFILE


def test_a_model_gets_a_gpu_and_its_placement_from_yaml_in_either_spelling():
    found = resolve("""
        operator_kwargs:
          container_resources: {limits: {nvidia.com/gpu: 1}}
          tolerations: [{key: gpu, operator: Exists, tolerationSeconds: 60}]
          affinity:
            node_affinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms: [{match_expressions: [{key: generation, operator: In, values: [4]}]}]
          execution_timeout: 1.5h
          retry_delay: 30
    """)
    term = k8s.V1NodeSelectorTerm(
        match_expressions=[k8s.V1NodeSelectorRequirement(key="generation", operator="In", values=["4"])]
    )
    required = k8s.V1NodeSelector(node_selector_terms=[term])
    assert found.arguments == {
        "container_resources": k8s.V1ResourceRequirements(limits={"nvidia.com/gpu": "1"}),
        "tolerations": [k8s.V1Toleration(key="gpu", operator="Exists", toleration_seconds=60)],
        "affinity": k8s.V1Affinity(
            node_affinity=k8s.V1NodeAffinity(required_during_scheduling_ignored_during_execution=required)
        ),
        "execution_timeout": timedelta(minutes=90),
        "retry_delay": timedelta(seconds=30),
    }


def test_variables_merge_by_name_and_keep_value_from():
    def from_secret(name):
        source = k8s.V1EnvVarSource(secret_key_ref=k8s.V1SecretKeySelector(name="api", key="token"))
        return k8s.V1EnvVar(name=name, value_from=source)

    found = resolve(
        "operator_kwargs: {env_vars: {MODE: 2, KEY: {valueFrom: {secretKeyRef: {name: api, key: token}}}}}",
        {"env_vars": [from_secret("TOKEN"), from_secret("MODE")]},
        allow_model_settings=["env_vars"],
    )
    expected = [from_secret("TOKEN"), k8s.V1EnvVar(name="MODE", value="2"), from_secret("KEY")]
    assert found.arguments["env_vars"] == expected


def test_tolerations_add_up_without_repeats():
    found = resolve(
        "operator_kwargs: {tolerations: [{key: gpu}, {key: spot}]}",
        {"tolerations": [k8s.V1Toleration(key="team"), k8s.V1Toleration(key="spot")]},
    )
    assert [item.key for item in found.arguments["tolerations"]] == ["team", "gpu", "spot"]


def test_null_takes_back_what_a_lower_layer_set():
    found = resolve(
        "{size: null, profile_config: null, operator_kwargs: {pool: null, container_resources: {limits: {cpu: null}}}}",
        {"pool": "dbt", "container_resources": {"limits": {"cpu": 1, "memory": "1Gi"}}},
    )
    assert found.arguments == {"container_resources": k8s.V1ResourceRequirements(limits={"memory": "1Gi"})}


def test_nothing_given_is_changed():
    given = {"env_vars": [k8s.V1EnvVar(name="A", value="1")], "labels": {"a": "1"}, "vars": {"deep": {"a": [1]}}}
    before = copy.deepcopy(given)
    meta = "operator_kwargs: {env_vars: {B: 2}, labels: {b: 2}, vars: {deep: {b: 2}}}"
    shared = resolve(meta, given, allow_model_settings=["env_vars", "labels", "vars"]).arguments
    mine = detached(dict(shared))
    mine["env_vars"][0].value = "rendered"
    mine["vars"]["deep"]["a"].append(2)
    assert given == before
    assert (shared["env_vars"][0].value, shared["vars"]) == ("1", {"deep": {"a": [1], "b": 2}})


def test_only_the_models_text_is_marked_as_not_a_template():
    found = resolve(
        "operator_kwargs: {env_vars: {THEIRS: '{{ ds }}'}}",
        {"env_vars": {"OURS": "{{ ds }}"}},
        allow_model_settings=["env_vars"],
    )
    assert [type(item.value) for item in detached(found.arguments["env_vars"])] == [str, Verbatim]


@pytest.mark.parametrize("key", GRANTING)
def test_a_model_cannot_grant_itself_access(key):
    with pytest.raises(ConfigError, match=rf"model.shop.orders.*allow_model_settings=\['{key}'\]"):
        resolve(f"operator_kwargs: {{{key}: null}}")


def test_a_size_may_grant_access_because_the_dag_wrote_it():
    assert resolve("size: gpu", sizes={"gpu": {"image": "cuda"}}).arguments == {"image": "cuda"}


@pytest.mark.parametrize(
    "meta",
    [
        "profile_config: {conn_id: big, profile_args: {warehouse: xl}}",
        "profile_config: {profile_mapping: {conn_id: big, profile_args: {warehouse: xl}}}",
    ],
)
def test_a_model_may_have_its_own_profile_if_the_dag_allows_it(meta):
    with pytest.raises(ConfigError, match=r"allow_model_settings=\['conn_id'\]"):
        resolve(meta, allow_model_settings=["profile_args"])
    found = resolve(meta, allow_model_settings=["profile_args", "conn_id"])
    assert found.profile_config == ProfileConfig(conn_id="big", profile_args={"schema": "analytics", "warehouse": "xl"})
    assert PROFILE.profile_args["warehouse"] == "small"


def test_a_models_connection_replaces_the_dags_secret():
    profile = ProfileConfig(secret_name="dbt")
    found = resolve("profile_config: {conn_id: big}", profile=profile, allow_model_settings=["conn_id"])
    assert found.profile_config == ProfileConfig(conn_id="big")


def test_prepare_and_finish_get_the_setup_layer_and_no_outlets():
    execution = ExecutionConfig(setup_operator_args={"labels": {"role": "setup"}})
    settings = Settings({"labels": {"team": "data"}, "outlets": [object()]}, execution, PROFILE, KNOWN)
    assert settings.for_setup.arguments == {"labels": {"team": "data", "role": "setup"}}


@pytest.mark.parametrize(
    ("meta", "message"),
    [
        ("operator_kwarg: {}", "Did you mean 'operator_kwargs'"),
        ("retries: 2", "'retries' belongs under operator_kwargs"),
        ("size: larg", "Did you mean 'large'"),
        ("operator_kwargs: [retries]", "operator_kwargs must be a mapping"),
        ("operator_kwargs: {container_resource: {}}", "Did you mean 'container_resources'"),
        ("operator_kwargs: {container_resources: {limit: {}}}", "Did you mean 'limits'"),
        ("operator_kwargs: {container_resources: '{{ x }}'}", "must be a mapping"),
        ("operator_kwargs: {container_resources: {limits: {memory: 2GB}}}", "limits.memory is '2GB'"),
        ("operator_kwargs: {container_resources: {limits: {memory: 512m}}}", "limits.memory is '512m'"),
        ("operator_kwargs: {container_resources: {limits: {cpu: '{{ x }}'}}}", "limits.cpu is"),
        ("{size: large, operator_kwargs: {container_resources: {requests: {memory: 9Gi}}}}", "above its limit of 8Gi"),
        ("operator_kwargs: {tolerations: {key: gpu}}", "tolerations must be a list"),
        ("operator_kwargs: {retries: yes}", "retries must be a whole number"),
        ("operator_kwargs: {execution_timeout: soon}", "such as 30m"),
        ("profile_config: {profile_mapping: {threads: 2}}", "threads.*goes under profile_args"),
        ("operator_kwargs: {volume_mounts: [{name: data}]}", r"volume_mounts\[0\] needs a value for mount"),
        ("profile_config: {con_id: big}", "Did you mean 'conn_id'"),
    ],
)
def test_a_mistake_names_the_model_and_the_fix(meta, message):
    sizes = {"large": {"container_resources": {"limits": {"memory": "8Gi"}}}}
    with pytest.raises(ConfigError, match=f"model.shop.orders: meta.cosmos.*{message}"):
        resolve(meta, sizes=sizes, allow_model_settings=["volume_mounts"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"operator_args": {"retrys": 1}}, "operator_args: 'retrys'.*'retries'"),
        ({"operator_args": {"select": "orders"}}, "Select nodes in RenderConfig"),
        ({"sizes": {"unused": {"pol": "a"}}}, "sizes.unused: 'pol'.*'pool'"),
        ({"allow_model_settings": ["imag"]}, "allow_model_settings: 'imag'.*'image'"),
        ({"setup_operator_args": {"pol": "a"}}, "setup_operator_args: 'pol'"),
    ],
)
def test_a_mistake_in_the_dag_is_refused_even_if_no_model_meets_it(given, message):
    with pytest.raises(ConfigError, match=message):
        resolve(**given)
