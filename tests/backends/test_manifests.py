import random

import pytest

from cosmos_k8s.backends.kubernetes.manifests import complete_pod, more_memory
from cosmos_k8s.backends.kubernetes.payload import split
from cosmos_k8s.backends.kubernetes.status import container
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.execution.spec import PodSettings


def build(base=None, spec=None):
    described = {
        "metadata": {"name": "orders-1"},
        "spec": {"containers": [{"name": "base", "image": "shop:1", **(base or {})}], **(spec or {})},
    }
    return complete_pod(described, PodSettings(manifest=described), "orders", secrets=1)


def collector(pod):
    return pod["spec"]["initContainers"][-1]


def test_a_bare_pod_is_locked_down():
    pod = build()
    assert pod["spec"]["automountServiceAccountToken"] is False
    assert pod["spec"]["securityContext"] == {"seccompProfile": {"type": "RuntimeDefault"}}
    for each in (container(pod, "base"), collector(pod)):
        assert each["securityContext"] == {
            "runAsNonRoot": True,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        }


def test_the_collector_cannot_read_the_profile():
    assert [mount["mountPath"] for mount in collector(build())["volumeMounts"]] == ["/cosmos/payload", "/cosmos/work"]


def test_a_users_settings_win_over_the_defaults():
    pod = build(
        {"securityContext": {"readOnlyRootFilesystem": False}, "volumeMounts": [{"name": "big", "mountPath": "/tmp"}]},
        {"automountServiceAccountToken": True, "securityContext": {"runAsUser": 0}},
    )
    base = container(pod, "base")
    assert pod["spec"]["automountServiceAccountToken"] is True
    assert base["securityContext"]["readOnlyRootFilesystem"] is False
    assert "runAsNonRoot" not in base["securityContext"]
    assert [mount["name"] for mount in base["volumeMounts"] if mount["mountPath"] == "/tmp"] == ["big"]


def test_a_default_request_never_exceeds_the_users_limit():
    resources = container(build({"resources": {"limits": {"memory": "200Mi"}}}), "base")["resources"]
    assert resources == {"limits": {"memory": "200Mi"}, "requests": {"cpu": "250m", "memory": "200Mi"}}


def test_a_guaranteed_pod_stays_guaranteed():
    resources = collector(build({"resources": {"limits": {"cpu": "1", "memory": "1Gi"}}}))["resources"]
    assert resources["requests"] == resources["limits"] == {"cpu": "200m", "memory": "64Mi"}


def test_a_pod_without_an_image_is_refused():
    with pytest.raises(ConfigError, match=r"ExecutionConfig\(image="):
        build({"image": None})


def test_a_large_blob_is_spread_over_secrets_that_each_fit():
    blob = random.Random(0).randbytes(2_500_000)
    secrets = split(blob, "part.", {"key": b"k" * 400_000})
    assert [sum(map(len, files.values())) <= 2**20 for files in secrets] == [True] * 3
    assert b"".join(data for files in secrets for name, data in files.items() if name != "key") == blob


@pytest.mark.parametrize(("limit", "raised"), [("512Mi", "1024Mi"), ("1500Mi", "2048Mi"), ("2Gi", None)])
def test_memory_doubles_up_to_the_cap(limit, raised):
    assert more_memory(limit, "2Gi") == raised
