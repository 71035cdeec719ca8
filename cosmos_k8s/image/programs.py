"""Runs the machine's own programs, such as a builder, on the files that ship with the package."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from cosmos_k8s.errors import CosmosK8sError


class ProgramError(CosmosK8sError):
    """A program is missing, or has failed."""


def shipped(name: str) -> Path:
    """Return `images` or `examples`: a wheel carries them inside the package, a checkout beside it."""
    package = Path(__file__).parents[1]
    return (package / "data" if (package / "data").is_dir() else package.parent) / name


def run(*command: str | Path, env: Mapping[str, str] | None = None, stdin: Path = Path(os.devnull)) -> str:
    """Return a program's output, or raise with the end of what it printed. `env` adds to this process's."""
    with stdin.open("rb") as source:
        done = subprocess.run(command, env={**os.environ, **(env or {})}, stdin=source, capture_output=True)
    output = done.stdout.decode(errors="replace")
    if done.returncode:
        printed = tail(output) + "\n" + tail(done.stderr.decode(errors="replace"))
        name = " ".join(Path(word).name for word in command[:3])
        raise ProgramError(f"`{name}` exited with {done.returncode}:\n{printed.strip()}")
    return output


def succeeds(*command: str | Path, env: Mapping[str, str] | None = None) -> bool:
    try:
        run(*command, env=env)
    except (ProgramError, FileNotFoundError):
        return False
    return True


def tail(text: str, lines: int = 25) -> str:
    return "\n".join(text.splitlines()[-lines:])
