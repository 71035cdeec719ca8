import pytest
import yaml

from cosmos_k8s import DbtBuildOperator, ExecutionConfig, ProfileConfig
from cosmos_k8s.errors import ConfigError

TEMPLATE = """
apiVersion: v1
kind: Pod
metadata: {creationTimestamp: null, labels: {team: data}}
spec:
  volumes: [{name: keys, secret: {secretName: keys, defaultMode: 0400}}, {name: spill, emptyDir: {}}]
  containers:
    - name: base
      resources: {requests: {cpu: 0.5, memory: 1073741824}, limits: {cpu: 1, nvidia.com/gpu: 1}}
      livenessProbe: {httpGet: {port: 8080}}
      lifecycle: {preStop: {exec: {command: [sync]}}}
"""


def render(**template):
    configs = {"profile_config": ProfileConfig(conn_id="warehouse"), "execution_config": ExecutionConfig(image="dbt:1")}
    return yaml.safe_load(DbtBuildOperator(task_id="build", **configs, **template).render_pod())


@pytest.fixture(params=["pod_template_file", "pod_template_dict"])
def given(request, tmp_path):
    def given(text):
        (file := tmp_path / "pod.yaml").write_text(text)
        return {request.param: str(file) if request.param == "pod_template_file" else yaml.safe_load(text)}

    return given


def test_a_template_is_read_as_kubernetes_reads_it(given):
    pod = render(**given(TEMPLATE))
    (base,) = pod["spec"]["containers"]
    assert base["resources"] == {
        "requests": {"cpu": "0.5", "memory": "1073741824"},
        "limits": {"cpu": "1", "nvidia.com/gpu": "1"},
    }
    for name in ("livenessProbe", "lifecycle"):
        assert base[name] == yaml.safe_load(TEMPLATE)["spec"]["containers"][0][name]
    assert pod["spec"]["volumes"][:2] == yaml.safe_load(TEMPLATE)["spec"]["volumes"]
    assert pod["metadata"]["labels"]["team"] == "data"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("spec: {containers: [{name: base}], nodeSelecter: {a: b}}", "spec: 'nodeSelecter' .*Did you mean 'nodeSel"),
        ("spec: {containers: {name: base}}", "spec.containers must be a list"),
        ("spec: {containers: [{image: dbt}]}", r"spec.containers\[0\] needs a value for name"),
        ("spec: {containers: [{name: base}], priority: high}", "priority must be a whole number"),
        ("{kind: Deployment, spec: {template: {}}}", "'template' is not a field of PodSpec"),
        ("[spec]", "must be a mapping"),
    ],
)
def test_a_mistake_in_a_template_is_named(given, text, message):
    with pytest.raises(ConfigError, match=f"pod_template_.*{message}"):
        render(**given(text))


@pytest.mark.parametrize(("text", "message"), [(None, "No such file"), ("", "is empty"), ("a: [", "not valid YAML")])
def test_a_file_that_gives_no_pod_is_an_error(tmp_path, text, message):
    if text is not None:
        (tmp_path / "pod.yaml").write_text(text)
    with pytest.raises(ConfigError, match=rf"pod_template_file .*pod\.yaml.*{message}"):
        render(pod_template_file=str(tmp_path / "pod.yaml"))


def test_a_path_that_only_a_run_can_render_is_no_error_before_one():
    assert render(pod_template_file="{{ var.value.pods }}/pod.yaml")["kind"] == "Pod"
