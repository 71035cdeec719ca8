"""Shows a pod's claims, and finds the other pods of the namespace that have one of a job's. See protocol/claims.py.

A task's own pod holds its claims for its whole life. A warm pod shows which it may hold, and is asked which it does.
"""

import random
import time
from collections.abc import Callable, Collection
from typing import TypeVar

from cosmos_k8s.backends.kubernetes import diagnosis, names, status
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.execs import ask, warm_client
from cosmos_k8s.backends.kubernetes.status import Pod
from cosmos_k8s.backends.waiting import wait_while
from cosmos_k8s.protocol.claims import EVERYTHING, name_of, overlap

T = TypeVar("T")

# A pod's annotations hold 256 KiB together, of which the runtime takes a third.
_ANNOTATION_BYTES = 120_000


def show_claims(pod: Pod, claims: Collection[str]) -> None:
    if claims:
        text = " ".join(claims)
        pod["metadata"]["labels"][names.WRITES] = _only_name(claims) or names.MANY
        pod["metadata"]["annotations"][names.CLAIMS] = text if len(text) <= _ANNOTATION_BYTES else EVERYTHING


def take_turn(
    claim: Callable[[], T], withdraw: Callable[[T], None], writer: Callable[[], str | None], check: Callable[[], None]
) -> T:
    """Return what `claim` made, once no other `writer` shows beside it."""
    while True:
        claimed, is_alone = claim(), False
        try:
            is_alone = not writer()
        finally:
            if not is_alone:
                withdraw(claimed)
        if is_alone:
            return claimed
        time.sleep(random.random())  # the other may have stepped back too
        wait_while(writer, check)


def other_writer(
    cluster: Cluster, claims: Collection[str], is_ours: Callable[[Pod], bool], check: Callable[[], None]
) -> str | None:
    """Return why to wait, if there is another."""
    wanted = f"{names.WRITES} in ({name},{names.MANY})" if (name := _only_name(claims)) else names.WRITES
    for pod in cluster.list_pods(names.of_any_airflow(wanted)) if claims else ():
        if is_ours(pod) or status.has_ended(pod) or status.is_too_late(pod):
            continue
        held = (status.annotation(pod, names.CLAIMS) or "").split()
        if status.is_warm(pod) and overlap(claims, held):
            held = ask(cluster, pod, check, warm_client(pod, "claims")) if status.has_run(pod) else []
        if overlap(claims, held):
            diagnosis.check_node(pod)
            dag_id = pod["metadata"]["labels"].get("dag_id")
            return f"Waiting for pod {status.name(pod)} of DAG {dag_id}, so that only one job at a time writes a table."
    return None


def _only_name(claims: Collection[str]) -> str | None:
    found = set(map(name_of, claims))
    return found.pop() if len(found) == 1 and EVERYTHING not in found else None
