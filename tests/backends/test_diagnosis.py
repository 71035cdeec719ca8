"""Statuses and refusals that one kind node cannot be made to give. e2e/faults causes the others."""

import pytest

from cosmos_k8s.backends.kubernetes import diagnosis, status
from cosmos_k8s.execution.failure import Kind

DIGEST = "sha256:" + "a" * 64


def pod(container=None, image="shop:1", **state):
    statuses = [{"name": "base", "image": "shop:1", **container}] if container else []
    spec = {"containers": [{"name": "base", "image": image}], "activeDeadlineSeconds": 60}
    return {"metadata": {"name": "orders-1"}, "spec": spec, "status": {"containerStatuses": statuses, **state}}


@pytest.mark.parametrize(
    ("state", "kind", "words"),
    [
        (
            {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]},
            Kind.EVICTED,
            "PreemptionByScheduler",
        ),
        ({"reason": "Evicted", "message": "The node was low on memory."}, Kind.EVICTED, "low on memory"),
        ({"reason": "DeadlineExceeded"}, Kind.STOPPED, "deadline of 60 s"),
    ],
)
def test_what_kubernetes_did_is_named_and_retried(state, kind, words):
    failure = diagnosis.interruption(pod(**state), "orders", gone=False)
    assert (failure.kind, failure.retry, words in failure.message) == (kind, True, True)


def test_a_busy_registry_is_waited_for_and_an_unreachable_one_is_retried():
    def pulling(message):
        return diagnosis.cannot_start(pod({"state": {"waiting": {"reason": "ErrImagePull", "message": message}}}))

    assert pulling("429 Too Many Requests") is None
    assert pulling("dial tcp: no route to host").retry


@pytest.mark.parametrize(
    ("requested", "pulled", "pinned"),
    [
        ("registry.example.com:5000/shop:1", "registry.example.com:5000/shop", "registry.example.com:5000/shop"),
        ("team/shop", "registry.example.com/team/shop", "team/shop"),
        ("shop:1", "registry.example.com/library/import-2024-01-01", None),
    ],
)
def test_an_image_is_pinned_only_by_a_digest_of_its_own_repository(requested, pulled, pinned):
    found = status.image_digest(pod({"imageID": f"{pulled}@{DIGEST}"}, requested))
    assert found == (pinned and f"{pinned}@{DIGEST}")
