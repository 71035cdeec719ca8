"""Questions to a cluster that change nothing in it: its version, who is asking, and what that account may do."""

from typing import Any

import msgspec
from kubernetes.client import AuthenticationV1Api, AuthorizationV1Api, CoreV1Api, VersionApi

from cosmos_k8s.backends.kubernetes import diagnosis
from cosmos_k8s.backends.kubernetes.client import STREAM_ERRORS, Cluster, describe
from cosmos_k8s.backends.kubernetes.status import Pod

# The first with native sidecars on by default.
OLDEST_KUBERNETES = (1, 29)
# What the account that runs tasks needs in the pods' namespace.
RULES = {
    "pods": ["create", "get", "list", "watch", "delete"],
    "pods/log": ["get"],
    "pods/exec": ["create", "get"],
    "events": ["list", "watch"],
    "secrets": ["create"],
}


def version(cluster: Cluster) -> tuple[int, int]:
    major, minor = _ask(cluster, "give its version", VersionApi, "get_code")["gitVersion"].lstrip("v").split(".")[:2]
    return int(major), int(minor)


def identity(cluster: Cluster) -> str:
    review = _ask(cluster, "say who is asking", AuthenticationV1Api, "create_self_subject_review", {})
    return str(review["status"]["userInfo"]["username"])


def allows(cluster: Cluster, resource: str, verb: str) -> bool:
    kind, _, part = resource.partition("/")
    asked = {"namespace": cluster.namespace, "resource": kind, "subresource": part, "verb": verb}
    body = {"spec": {"resourceAttributes": asked}}
    review = _ask(cluster, "review a right", AuthorizationV1Api, "create_self_subject_access_review", body)
    return bool(review["status"]["allowed"])


def admit(cluster: Cluster, pod: Pod) -> None:
    """Put a pod through admission, and raise Failure if it would be refused."""
    _ask(cluster, "create the pod", CoreV1Api, "create_namespaced_pod", cluster.namespace, pod, dry_run="All")


def _ask(cluster: Cluster, action: str, group: type, method: str, *arguments: object, **options: str) -> Any:
    call = getattr(group(cluster.api.api_client), method)
    try:
        return msgspec.json.decode(call(*arguments, **options, _preload_content=False, _request_timeout=15).data)
    except STREAM_ERRORS as error:
        raise diagnosis.refused(getattr(error, "status", 0), describe(error), action, cluster.namespace) from None
