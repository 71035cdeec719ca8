"""An engine for a root Linux machine that has neither Docker nor Podman, built from Debian and conda-forge packages.

offline-engine.sh does the work. The engine has no route out, and neither has a process that joins its network, so
whatever downloads must come before `join_network`.
"""

import ctypes
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from cosmos_k8s.backends.local.cache import cache_dir
from cosmos_k8s.image.builder import Builder
from cosmos_k8s.image.programs import run, shipped, succeeds
from cosmos_k8s.sandbox.engine import Engine
from cosmos_k8s.sandbox.system import SandboxError, Say, locked

SCRIPT = Path(__file__).with_name("offline-engine.sh")
HOST_PROGRAMS = ("debootstrap", "iptables", "ip", "pgrep", "buildah")
CLONE_NEWNET = 0x40000000
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


class OfflineEngine(Engine):
    node_image = "localhost/node:1"
    base_image = "localhost/cosmos-k8s-python:1"
    postgres_image = "localhost/cosmos-k8s-postgres:15"
    online = False

    def __init__(self) -> None:
        self.work = cache_dir("engine")
        self.installed = self.work / "installed"
        env = {
            "KIND_WORK": str(self.work),
            "DOCKER_HOST": f"unix://{self.work}/docker.sock",
            "PATH": f"{self.work}/bin:{os.environ['PATH']}:/usr/sbin",
            "STORAGE_DRIVER": "overlay",
        }
        super().__init__(
            "docker", Builder("buildah", {"STORAGE_DRIVER": "overlay", "BUILDAH_ISOLATION": "chroot"}), env
        )

    def _script(self, step: str) -> str:
        return run("bash", SCRIPT, step, env=self.env)

    def _has_host_programs(self) -> bool:
        return all(shutil.which(name, path=self.env["PATH"]) for name in HOST_PROGRAMS)

    def to_install(self) -> str:
        parts = []
        if not self._has_host_programs():
            parts.append("with apt: debootstrap, iptables, iproute2, procps and buildah")
        if not self.installed.exists():
            parts.append(f"into {self.work}: Docker and kind from Debian, and Kubernetes from conda-forge")
        return "; ".join(parts)

    def start(self, say: Say) -> None:
        with locked("engine"):
            if missing := self.to_install():
                say(f"Installing the offline engine ({missing})")
            if not self._has_host_programs():
                self._script("packages")
            with ThreadPoolExecutor() as pool:
                images = pool.submit(self._build_images)
                if not self.installed.exists():
                    self._script("install")
                    self.installed.touch()
                self._script("up")
                images.result()

    def _build_images(self) -> None:
        if not self.builder.has(self.base_image):
            self._script("base")
        if not self.builder.has(self.postgres_image):
            with TemporaryDirectory() as empty:
                file = shipped("images") / "postgres.Containerfile"
                self.builder.build(file, Path(empty), self.postgres_image, {"BASE": self.base_image})

    def join_network(self) -> None:
        """Move the calling thread for good, and with it the threads and processes that it starts from now on."""
        with Path(f"/proc/{self._script('init_pid').strip()}/ns/net").open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                raise SandboxError(f"Cannot enter the engine's network: {os.strerror(ctypes.get_errno())}.")
        for name in PROXY_VARIABLES:
            os.environ.pop(name, None)

    def is_running(self) -> bool:
        return succeeds("bash", SCRIPT, "init_pid", env=self.env)

    def stop_if_idle(self) -> None:
        with locked("engine"):
            if not (self.is_running() and self("ps", "--quiet").strip()):
                self._script("down")


def _obstacle() -> str | None:
    if sys.platform != "linux" or os.geteuid() != 0:
        return "a root shell on Linux"
    if not Path("/sys/fs/cgroup/memory").is_dir():
        return "cgroup v1"
    return next((f"{name} on PATH" for name in ("apt-get", "micromamba") if not shutil.which(name)), None)


def find_engine() -> Engine:
    """Return the user's engine if one works, or else the offline one. Nothing is installed or started yet."""
    for program in ("docker", "podman"):
        if (builder := Builder(program)).works():
            return Engine(program, builder, {})
    if obstacle := _obstacle():
        raise SandboxError(
            "Neither `docker info` nor `podman info` works here. Install and start Docker "
            "(https://docs.docker.com/get-started/get-docker/) or Podman (https://podman.io/docs/installation), and "
            f"install kind (https://kind.sigs.k8s.io/docs/user/quick-start/). The offline engine needs {obstacle}."
        )
    return OfflineEngine()
