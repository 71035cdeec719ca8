"""An Airflow that Helm has deployed into the cluster, reached as its users reach it."""

import base64
import json
import os
import secrets
import subprocess
from importlib.metadata import version
from pathlib import Path
from tempfile import NamedTemporaryFile

from cosmos_k8s.image.programs import run
from cosmos_k8s.sandbox.postgres import HOST
from cosmos_k8s.sandbox.server import SETTINGS, migrated_copy
from cosmos_k8s.sandbox.system import wait_for

ROOT = Path(__file__).parents[2]
IMAGE, TAG = "localhost/e2e-airflow", "1"
RELEASE = "flow"
FOLDERS = "/var/local/airflow"  # on the node


def build_image(engine):
    """Build images/airflow.Containerfile, which downloads."""
    base = f"apache/airflow:{version('apache-airflow')}"
    if not engine.online:
        base, arguments = f"{IMAGE}-base:1", {"BASE": engine.base_image, "AIRFLOW_VERSION": version("apache-airflow")}
        engine.builder.build(Path(__file__).with_name("base.Containerfile"), ROOT, base, arguments)
    engine.builder.build(ROOT / "images/airflow.Containerfile", ROOT, f"{IMAGE}:{TAG}", {"BASE": base})


def airflow_chart(engine):
    """Helm's arguments for the official chart, or for the stand-in where that cannot be had."""
    if path := os.environ.get("COSMOS_K8S_AIRFLOW_CHART"):
        return [path]
    return ["airflow", "--repo=https://airflow.apache.org"] if engine.online else [Path(__file__).with_name("airflow")]


class Helm:
    def __init__(self, cluster, namespace):
        self._program = os.environ.get("COSMOS_K8S_TEST_HELM", "helm")
        self._options = [f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}"]
        self._env = cluster.engine.env

    def __call__(self, *arguments, values=None):
        with NamedTemporaryFile("w") as file:
            Path(file.name).write_text(json.dumps(values))
            more = ["--values", file.name] if values else []
            return run(self._program, *arguments, *more, *self._options, env=self._env)


class DeployedAirflow:
    """It has what AirflowApi asks of a server. Its namespace and its database bear its name."""

    password = "unused"

    def __init__(self, postgres, kube, name):
        self.postgres, self.cluster, self.kube, self.name = postgres, postgres.cluster, kube, name
        self.server, self.home = self, Path(FOLDERS, name)
        self._forward = None

    def install(self, settings):
        self.cluster.kubectl("create", "namespace", self.name)
        migrated_copy(self.postgres, self.name)
        for folder in ("dags", "logs"):
            self.cluster.on_node("install", "-d", "-m777", f"{self.home}/{folder}")
            self.kube.apply(*self._volume(folder))
        chart, shipped = airflow_chart(self.cluster.engine), ROOT / "images/airflow-values.yaml"
        helm = Helm(self.cluster, self.name)
        helm("install", RELEASE, *chart, "--values", shipped, "--wait", "--timeout=8m", values=self._values(settings))
        forward = [*self.kube.command, "port-forward", f"service/{RELEASE}-api-server", ":8080"]
        self._forward = subprocess.Popen(forward, env=os.environ | self.cluster.engine.env, stdout=subprocess.PIPE)
        self.port = int(self._forward.stdout.readline().split()[2].rpartition(b":")[2])

    def remove(self):
        if self._forward:
            with self._forward:
                self._forward.kill()
        kubectl = self.cluster.kubectl
        kubectl("delete", "pods,deployments,statefulsets", "--all", f"--namespace={self.name}", "--grace-period=1")
        kubectl("delete", "namespace", self.name, "--ignore-not-found", "--wait=false")
        kubectl("delete", "persistentvolumes", f"--selector=airflow={self.name}", "--wait=false")
        self.postgres.drop(self.name)
        self.cluster.on_node("rm", "-rf", str(self.home))

    def check(self):
        assert self._forward.poll() is None, "kubectl port-forward has ended"

    def write_dag(self, name, source):
        with NamedTemporaryFile() as file:
            Path(file.name).write_text(source)
            move = 'cat >"$0/draft" && mv "$0/draft" "$0/dags/$1"'
            self.cluster.on_node("sh", "-c", move, str(self.home), name, stdin=Path(file.name))

    def doctor(self, *arguments):
        """Return its exit code and output, from the scheduler's pod."""
        (pod,) = wait_for(lambda: self.kube.get("pods", "--selector=component=scheduler"), "the scheduler")
        inside = ["exec", pod["metadata"]["name"], "--container=scheduler", "--", "cosmos-k8s", "doctor", *arguments]
        env = os.environ | self.cluster.engine.env
        done = subprocess.run([*self.kube.command, *inside], env=env, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def _volume(self, folder):
        claim = {"storageClassName": "", "accessModes": ["ReadWriteMany"]}
        name, size = f"{self.name}-{folder}", {"storage": "1Gi"}
        volume = claim | {"capacity": size, "hostPath": {"path": f"{self.home}/{folder}"}}
        volume["claimRef"] = {"namespace": self.name, "name": folder}
        metadata = {"name": name, "labels": {"airflow": self.name}}
        yield {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": volume}
        claim |= {"volumeName": name, "resources": {"requests": size}}
        yield {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": folder}, "spec": claim}

    def _values(self, settings):
        own = {
            "core.auth_manager": "airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager",
            "core.simple_auth_manager_all_admins": "True",
            "api.host": "0.0.0.0",
        }
        config = {}
        for key, value in (SETTINGS | own | settings).items():
            if key not in ("core.executor", "core.hostname_callable"):
                config.setdefault(key.partition(".")[0], {})[key.partition(".")[2]] = value
        database = {"protocol": "postgresql+psycopg2", "host": HOST, "db": self.name}
        off = {"enabled": False}
        light = {"waitForMigrations": off, "logGroomerSidecar": off}
        return {
            "executor": "LocalExecutor,KubernetesExecutor",
            "images": {"airflow": {"repository": IMAGE, "tag": TAG}},
            "config": config,
            "fernetKey": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
            "jwtSecret": secrets.token_hex(32),
            "data": {"metadataConnection": database | {"user": "postgres", "pass": self.postgres.password}},
            **{folder: {"persistence": {"enabled": True, "existingClaim": folder}} for folder in ("dags", "logs")},
            **dict.fromkeys(("postgresql", "redis", "statsd", "createUserJob", "migrateDatabaseJob"), off),
            **dict.fromkeys(("scheduler", "dagProcessor"), light),
            "apiServer": {"waitForMigrations": off, "startupProbe": {"failureThreshold": 30}},
            "triggerer": light | {"persistence": off},
            "workers": {"persistence": off},
        }
