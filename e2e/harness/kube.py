"""The administrator's view of a test's namespace, with a record of every pod made in it."""

import json
import os
import subprocess
import threading
from pathlib import Path
from tempfile import NamedTemporaryFile

from cosmos_k8s.image.programs import run
from cosmos_k8s.sandbox.system import wait_for
from e2e.harness.control_plane import signal_container


class Kube:
    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        self.on_node = cluster.on_node
        self.command = ["kubectl", f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}"]
        self.command.append(f"--cache-dir={cluster.home}/kubectl-cache")
        self._seen, self._closed = {}, threading.Event()
        self._pods = f"/api/v1/namespaces/{namespace}/pods"
        listed = json.loads(self("get", "--raw", self._pods))
        self._earlier = {pod["metadata"]["uid"] for pod in listed["items"]}
        self._watch = self._start_watch(listed["metadata"]["resourceVersion"])
        self._reader = threading.Thread(target=self._record, daemon=True)
        self._reader.start()

    def _start_watch(self, since):
        watch = [*self.command, "get", "--raw", f"{self._pods}?watch=1&resourceVersion={since}"]
        return subprocess.Popen(watch, env=os.environ | self.cluster.engine.env, stdout=subprocess.PIPE)

    def _record(self):
        while True:
            with self._watch:
                for line in filter(lambda line: line.endswith(b"\n"), self._watch.stdout):
                    event = json.loads(line)
                    if event["type"] != "ERROR" and event["object"]["metadata"]["uid"] not in self._earlier:
                        self._seen[event["object"]["metadata"]["uid"]] = event["object"]
            if self._closed.wait(1):
                return
            self._watch = self._start_watch("")  # the API server has restarted

    def close(self):
        self._closed.set()
        while self._reader.is_alive():
            self._watch.kill()
            self._reader.join(0.1)

    def __call__(self, *arguments):
        """Run kubectl."""
        return run(*self.command, *arguments, env=self.cluster.engine.env)

    def get(self, kind, *arguments):
        return json.loads(self("get", kind, *arguments, "--output=json"))["items"]

    def apply(self, *objects):
        with NamedTemporaryFile() as file:
            Path(file.name).write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
            self("apply", "--validate=false", "--filename", file.name)

    def pods(self, **labels):
        """Every pod made since the test began, deleted or not, in order and as last seen."""
        assert self._reader.is_alive(), "the watch on pods has ended, so the record is incomplete"
        return [pod for pod in list(self._seen.values()) if labels.items() <= pod["metadata"].get("labels", {}).items()]

    def wait_for_pod(self, phase="Running", timeout=120, **labels):
        """Return the newest pod with these labels that is in this phase and not being deleted."""

        def find():
            live = [pod for pod in self.pods(**labels) if "deletionTimestamp" not in pod["metadata"]]
            return [pod for pod in live if pod["status"]["phase"] == phase]

        return wait_for(find, f"a {phase} pod with {labels}", timeout)[-1]

    def pod_of(self, run, task_id):
        """The name of the pod that a running task uses."""
        return wait_for(lambda: run.xcom(task_id, "pod_name"), f"the pod of {task_id}")

    def evict(self, name):
        """As a node's drain does."""
        with NamedTemporaryFile() as file:
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            Path(file.name).write_text(json.dumps(eviction))
            self("create", "--raw", f"{self._pods}/{name}/eviction", "--filename", file.name)

    def kill_container(self, status):
        signal_container(self.cluster, status, "SIGKILL")

    def remove_container(self, status):
        """As a node's restart can."""
        name = status["containerID"].rpartition("/")[2]
        self.on_node("sh", "-c", f"ctr -n k8s.io tasks delete --force {name}; ctr -n k8s.io containers delete {name}")

    def accepts(self, token):
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}}
        with NamedTemporaryFile() as file:
            Path(file.name).write_text(json.dumps(review))
            answer = self("create", "--raw", "/apis/authentication.k8s.io/v1/tokenreviews", "--filename", file.name)
        return json.loads(answer)["status"].get("authenticated", False)

    def leftovers(self):
        return self("get", "pods,secrets", "--output=name").split()

    def assert_clean(self, timeout=30):
        """No pod or Secret is left, once Kubernetes has had time to collect them."""
        wait_for(lambda: not self.leftovers(), f"these to be deleted: {self.leftovers()}", timeout, interval=0.5)
