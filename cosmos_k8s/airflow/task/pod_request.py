"""The pod that an operator's settings describe. KubernetesPodOperator builds it, with its templates and hook."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml
from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
from kubernetes.client import ApiClient, Configuration

from cosmos_k8s.airflow.defaults import default
from cosmos_k8s.airflow.task.arguments import OperatorArguments
from cosmos_k8s.airflow.task.pod_template import read_pod_template
from cosmos_k8s.backends.kubernetes import names
from cosmos_k8s.backends.kubernetes.status import Pod

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def build(operator: OperatorArguments, context: Mapping[str, Any] | None) -> Pod:
    """Without a context, nothing is read from Airflow or the cluster."""
    twin: Any = operator.prepare_for_execution()
    twin.image = operator.image or operator.execution_config.image
    twin.name = operator.name and re.sub(r"[^a-z0-9-]+", "-", operator.name.lower())
    twin.do_xcom_push = False  # that would add Airflow's own sidecar
    twin.env_vars, twin.full_pod_spec = copy.copy(operator.env_vars), copy.deepcopy(operator.full_pod_spec)
    twin.pod_template_file = None
    twin.pod_template_dict = read_pod_template(operator.pod_template_file, operator.pod_template_dict)
    twin.cmds, twin.arguments = [], []
    # The last resort, after the task's arguments and its connection.
    home = default("namespace") or (_OWN_NAMESPACE.read_text() if _OWN_NAMESPACE.exists() else None)
    if context:
        hook = operator.hook
        twin.hook = SimpleNamespace(
            get_namespace=lambda: hook.get_namespace() or home, is_in_cluster=hook.is_in_cluster
        )
    else:
        twin.hook = SimpleNamespace(get_namespace=lambda: home or "(the connection's)", is_in_cluster=False)
    pod = to_dict(twin.build_pod_request_obj(context))
    if (account := default("service_account_name")) and home in (None, pod["metadata"]["namespace"]):
        pod["spec"].setdefault("serviceAccountName", account)
    return pod


def show(pod: Pod) -> str:
    annotations = pod["metadata"].get("annotations", {})
    shortened = annotations | {names.RUNTIME: "(omitted)"}
    metadata = {key: value for key, value in pod["metadata"].items() if key != "managedFields"}
    plain = to_dict(pod | {"metadata": metadata | {"annotations": shortened}})  # a copy, so YAML makes no anchors
    return yaml.safe_dump(plain, allow_unicode=True, sort_keys=False)


def to_dict(pod: Any) -> Pod:
    return dict(_pruned(ApiClient(Configuration()).sanitize_for_serialization(pod)))


def to_object(pod: Pod) -> Any:
    return PodGenerator.deserialize_model_dict(pod)


def _pruned(value: Any) -> Any:
    """An empty mapping can mean something (`emptyDir: {}`); an empty list or a null does not."""
    if isinstance(value, dict):
        return {str(key): _pruned(item) for key, item in value.items() if item is not None and item != []}
    if isinstance(value, list):
        return [_pruned(item) for item in value]
    return str(value) if isinstance(value, str) else value
