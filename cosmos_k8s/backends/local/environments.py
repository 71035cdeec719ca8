"""Finds dbt on this machine, or builds an environment that has it."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from cosmos_k8s.backends.local.cache import cache_dir, holding, name_for
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.execution.failure import Failure, Kind

DBT_VERSION = "1.11"


def adapter_package(adapter: str) -> str:
    """dbt-spark has no way to connect without one of its extras."""
    return "dbt-spark[PyHive]" if adapter == "spark" else f"dbt-{adapter}"


def usual_requirements(adapter: str) -> tuple[str, str]:
    return f"dbt-core=={DBT_VERSION}.*", adapter_package(adapter)


def find_dbt(executable: str) -> Path:
    found = shutil.which(executable) or shutil.which(executable, path=Path(sys.executable).parent)
    if not found:
        raise ConfigError(
            f"There is no program {executable!r} where Airflow runs; install dbt and its adapter there, give "
            "ExecutionConfig.dbt_executable_path, or use ExecutionMode.VIRTUALENV."
        )
    return Path(found).resolve()


def python_of(dbt: Path) -> Path:
    python = dbt.with_name("python3")
    if not python.exists():
        raise ConfigError(
            f"There is no python3 beside {dbt}; give ExecutionConfig.dbt_executable_path the dbt of a virtual "
            "environment, or use InvocationMode.SUBPROCESS."
        )
    return python


def build_environment(requirements: Sequence[str], parent: str | None) -> Path:
    """Return the dbt of an environment with these packages. Of many tasks that ask at once, one builds it."""
    home = Path(parent).resolve() if parent else cache_dir("environments")
    home.mkdir(parents=True, exist_ok=True)
    folder = home / name_for(sorted(requirements), sys.version)
    with holding(folder.with_suffix(".lock")) as lock:
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            for command in _commands(folder, requirements):
                _run(command, lock)
            (folder / "complete").touch()
    return folder / "bin/dbt"


def _commands(folder: Path, requirements: Sequence[str]) -> list[list[str]]:
    """uv is several times faster than pip, but is not worth adding to every Airflow."""
    # Newer releases of dbt's experimental parser download a binary while installing.
    install = ["pip", "install", "--quiet", "--only-binary=dbt-core-experimental-parser"]
    if uv := [sys.executable, "-m", "uv"] if find_spec("uv") else shutil.which("uv") and ["uv"]:
        create = [*uv, "venv", "--quiet", f"--python={sys.executable}", str(folder)]
        return [create, [*uv, *install, "--compile-bytecode", f"--python={folder}", "--", *requirements]]
    # Airflow's images may set PIP_USER, which a virtual environment refuses.
    pip = [f"{folder}/bin/python", "-I", "-m", *install, "--no-user", "--", *requirements]
    return [[sys.executable, "-m", "venv", str(folder)], pip]


def _run(command: list[str], lock: int) -> None:
    # The machine's certificates, as pip trusts them behind a company's proxy.
    env = {"UV_NATIVE_TLS": "1", **os.environ}
    done = subprocess.run(command, env=env, pass_fds=[lock], capture_output=True)
    if done.returncode:
        problem = "A Python environment could not be built; check the package index, and any py_requirements"
        raise Failure(Kind.IMAGE, f"{problem}:\n{(done.stdout + done.stderr).decode(errors='replace')}", retry=True)
