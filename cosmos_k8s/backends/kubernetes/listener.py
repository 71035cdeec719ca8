"""What a task is told of its pods. Airflow's own listener passes it on to KubernetesPodOperator's callbacks."""

import logging
from dataclasses import dataclass

from cosmos_k8s.backends.kubernetes import status
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.status import Pod

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Line:
    container: str
    timestamp: str
    text: str


class PodListener:
    logs_after = ""  # the timestamp up to which the lines have been shown already

    def containers(self, pod: Pod) -> list[str]:
        """Those whose lines it wants."""
        return [status.base(pod)]

    def line(self, pod: Pod, line: Line) -> None:
        log.info("%s", line.text)

    def waiting(self, message: str) -> None:
        log.warning("%s", message)

    def manifest_created(self, pod: Pod) -> Pod:
        return pod

    def attached(self, pod: Pod) -> None:
        """The task's job is in this pod."""

    def event(self, name: str, pod: Pod) -> None:
        """`name` is that of a method of KubernetesPodOperatorCallback."""

    def failed(self, pod: Pod, cluster: Cluster) -> None:
        """The task's own pod is about to be deleted after a failure."""
