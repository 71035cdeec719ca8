"""The container engine that kind runs on. This is the usual one: the user's Docker or Podman, with public images."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from cosmos_k8s.image.builder import Builder
from cosmos_k8s.image.programs import run
from cosmos_k8s.sandbox.system import SandboxError, Say


class Engine:
    # None leaves the choice to kind, or to the Containerfile.
    node_image: str | None = None
    base_image: str | None = None
    postgres_image = "postgres:15-bookworm"
    # Whether the cluster can reach a registry, or any other host.
    online = True

    def __init__(self, program: str, builder: Builder, env: Mapping[str, str]) -> None:
        self.program = program
        self.builder = builder
        self.env = {**env, "KIND_EXPERIMENTAL_PROVIDER": program}

    def __call__(self, *arguments: str | Path, **options: Path) -> str:
        return run(self.program, *arguments, env=self.env, **options)

    def to_install(self) -> str:
        """Describe what `start` would install on this machine; empty if nothing."""
        return ""

    def start(self, say: Say) -> None:
        if not shutil.which("kind"):
            raise SandboxError(
                f"{self.program} works, but kind is not on PATH. Install it with `brew install kind` or "
                "`go install sigs.k8s.io/kind@latest`, or see https://kind.sigs.k8s.io/docs/user/quick-start/."
            )

    def join_network(self) -> None:
        """Make the cluster's published ports reachable on this process's loopback."""

    def is_running(self) -> bool:
        return True

    def stop_if_idle(self) -> None:
        """End the engine if it is ours and runs nothing."""
