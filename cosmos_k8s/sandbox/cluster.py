"""A one-node kind cluster with a kubeconfig of its own. The user's kubeconfig is never read or written."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from cosmos_k8s.backends.local.cache import cache_dir
from cosmos_k8s.image.programs import ProgramError, run
from cosmos_k8s.sandbox.engine import Engine

POSTGRES_PORT = 5432
# kubeadm's requests would book a third of a two-core machine, and leave model pods waiting for room.
CONTROL_PLANE_CPU = {"kube-apiserver": "100m", "etcd": "50m", "kube-controller-manager": "20m", "kube-scheduler": "20m"}
# With one node there is nobody to elect, and a busy machine makes a leader lose its lease and exit.
KUBEADM_PATCHES = [
    {
        "kind": "ClusterConfiguration",
        "controllerManager": {"extraArgs": {"leader-elect": "false"}},
        "scheduler": {"extraArgs": {"leader-elect": "false"}},
        "etcd": {"local": {"extraArgs": {"unsafe-no-fsync": "true"}}},
    },
    {"kind": "InitConfiguration", "patches": {"directory": "/patches"}},
]


class Cluster:
    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self.node = f"{name}-control-plane"
        self.home = cache_dir("clusters") / name
        self.kubeconfig = self.home / "kubeconfig"

    def _kind(self, *arguments: str | Path) -> None:
        run("kind", *arguments, "--name", self.name, "--kubeconfig", self.kubeconfig, env=self.engine.env)

    def on_node(self, *command: str, **options: Path) -> str:
        return self.engine("exec", "--interactive", self.node, *command, **options)

    def kubectl(self, *arguments: str, **options: Path) -> str:
        """Run the node's own kubectl as the administrator, so that the user needs none."""
        return self.on_node("kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", *arguments, **options)

    def apply(self, *objects: dict[str, Any]) -> None:
        with TemporaryDirectory() as folder:
            file = Path(folder, "objects.json")
            file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
            self.kubectl("apply", "--validate=false", "--filename=-", stdin=file)

    def is_running(self) -> bool:
        try:
            return self.engine("inspect", "--format={{.State.Running}}", self.node).strip() == "true"
        except ProgramError:
            return False

    def published_port(self, port: int) -> int:
        return int(self.engine("port", self.node, f"{port}/tcp").split()[0].rpartition(":")[2])

    def create(self) -> None:
        """Create the cluster, in place of whatever is left of an earlier one."""
        self.delete()
        patches = self.home / "patches"
        patches.mkdir(parents=True)
        for name, cpu in CONTROL_PLANE_CPU.items():
            container = {"name": name, "resources": {"requests": {"cpu": cpu}}}
            (patches / f"{name}.json").write_text(json.dumps({"spec": {"containers": [container]}}))
        node = {
            "role": "control-plane",
            "extraMounts": [{"hostPath": str(patches), "containerPath": "/patches", "readOnly": True}],
            "extraPortMappings": [{"containerPort": POSTGRES_PORT, "listenAddress": "127.0.0.1"}],
            **({"image": self.engine.node_image} if self.engine.node_image else {}),
        }
        config = {
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "kind": "Cluster",
            "nodes": [node],
            "kubeadmConfigPatches": [yaml.safe_dump(patch) for patch in KUBEADM_PATCHES],
        }
        (self.home / "kind.yaml").write_text(yaml.safe_dump(config))
        self._kind("create", "cluster", "--config", self.home / "kind.yaml")
        self.kubectl("--namespace=kube-system", "scale", "deployment/coredns", "--replicas=1")

    def wait_for_dns(self) -> None:
        self.kubectl("--namespace=kube-system", "rollout", "status", "deployment/coredns", "--timeout=180s")

    def delete(self) -> None:
        self.home.mkdir(exist_ok=True)
        self._kind("delete", "cluster")
        shutil.rmtree(self.home)

    def load_archive(self, archive: Path) -> None:
        self.on_node("ctr", "--namespace=k8s.io", "images", "import", "-", stdin=archive)

    def load(self, tag: str) -> None:
        """Copy an image from the builder to the node."""
        with TemporaryDirectory(dir=cache_dir()) as folder:
            archive = Path(folder, "image.tar")
            self.engine.builder.save(tag, archive)
            self.load_archive(archive)
