"""Stalls or restarts the API server of the tests' own cluster."""

import json
from contextlib import contextmanager

from cosmos_k8s.image.programs import ProgramError
from cosmos_k8s.sandbox.system import wait_for


def signal_container(cluster, status, name):
    task = status["containerID"].rpartition("/")[2]
    cluster.on_node("ctr", "--namespace=k8s.io", "tasks", "kill", f"--signal={name}", task)


class ApiServer:
    def __init__(self, cluster):
        self._cluster = cluster

    def _container(self):
        (pod,) = json.loads(
            self._cluster.kubectl("get", "pods", "-n=kube-system", "-l=component=kube-apiserver", "-o=json")
        )["items"]
        return pod["status"]["containerStatuses"][0]

    @contextmanager
    def paused(self):
        container = self._container()
        signal_container(self._cluster, container, "SIGSTOP")
        try:
            yield
        finally:
            signal_container(self._cluster, container, "SIGCONT")

    def restart(self):
        old = self._container()
        signal_container(self._cluster, old, "SIGKILL")

        def is_back():
            try:
                new = self._container()
            except ProgramError:
                return False
            return new["containerID"] != old["containerID"] and new["ready"]

        wait_for(is_back, "the API server to come back", timeout=360, interval=2)
