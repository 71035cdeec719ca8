"""Docker, Podman and Buildah behind one small interface. They differ in a few verbs."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cosmos_k8s.image.programs import ProgramError, run, succeeds

PROGRAMS = ("docker", "podman", "buildah")


@dataclass(frozen=True)
class Builder:
    program: str
    env: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, *arguments: str | Path) -> str:
        return run(self.program, *arguments, env={"DOCKER_BUILDKIT": "1", "BUILDAH_LAYERS": "true", **self.env})

    def works(self) -> bool:
        return succeeds(self.program, "info", env=self.env)

    def has(self, tag: str) -> bool:
        return succeeds(self.program, "inspect", "--type", "image", tag, env=self.env)

    def build(self, file: Path, context: Path, tag: str, arguments: Mapping[str, str], *options: str) -> None:
        # Behind a proxy that re-signs TLS, pip and git need the same certificates inside the build as outside it.
        bundle = os.environ.get("PIP_CERT") or os.environ.get("SSL_CERT_FILE")
        if bundle and Path(bundle).is_file():
            options += (f"--secret=id=certificates,src={bundle}",)
        options += tuple(f"--build-arg={name}={value}" for name, value in arguments.items())
        self("build", "--file", file, "--tag", tag, *options, context)

    def read(self, tag: str, path: str) -> str:
        """Return a text file from an image."""
        if self.program != "buildah":
            return self("run", "--rm", "--network=none", "--entrypoint=cat", tag, path)
        container = self("from", "--pull-never", tag).strip()
        try:
            return self("run", container, "cat", path)
        finally:
            self("rm", container)

    def save(self, tag: str, archive: Path) -> None:
        if self.program == "buildah":
            self("push", tag, f"docker-archive:{archive}:{tag}")
        else:
            self("save", "--output", archive, tag)


def find_builder(program: str | None = None) -> Builder:
    """Return the builder of that name, or else the first that works."""
    names = (program,) if program else PROGRAMS
    for name in names:
        # Buildah is the builder for places without an engine, such as CI containers, where only chroot isolation works.
        env = {"BUILDAH_ISOLATION": os.environ.get("BUILDAH_ISOLATION", "chroot")} if name == "buildah" else {}
        if (builder := Builder(name, env)).works():
            return builder
    for name in filter(shutil.which, names):
        raise ProgramError(f"{name} is installed, but `{name} info` fails. Start it, or install Podman or Buildah.")
    raise ProgramError(f"Building an image needs {program or 'docker, podman or buildah'} on PATH. Install it.")
