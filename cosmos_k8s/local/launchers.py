"""How each mode starts the runner in a job's folder."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cosmos_k8s.config import ExecutionConfig, ExecutionMode, InvocationMode
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.local.environments import DBT_VERSION, adapter_package, build_environment, find_dbt, python_of
from cosmos_k8s.pods.payload import bootstrap
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.runtime import layout


@dataclass(frozen=True)
class OnHost:
    python: Path
    dbt: Path
    project: Path

    def root(self, folder: Path) -> str:
        """The folder as the runner sees it."""
        return str(folder)

    def start(self, folder: Path) -> dict[str, Any]:
        """Popen's arguments."""
        # Airflow's settings hold its database's password and its keys, and its Python is not dbt's.
        env = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW_", "PYTHONPATH"))}
        command = [str(self.python), "-c", bootstrap("runner", str(folder))]
        return {"args": command, "cwd": self.project, "env": env | {"COSMOS_K8S_ROOT": str(folder)}}

    def force(self, folder: Path) -> list[str] | None:
        """What ends the job, beyond killing the process that was started."""
        return None


@dataclass(frozen=True)
class InDocker:
    execution: ExecutionConfig
    image: str

    @property
    def dbt(self) -> str:
        return self.execution.dbt_executable_path

    def root(self, folder: Path) -> str:
        return layout.ROOT

    def start(self, folder: Path) -> dict[str, Any]:
        execution = self.execution
        program, *arguments = (*execution.entrypoint, execution.python_executable, "-c", bootstrap("runner"))
        as_in_a_pod = ["--read-only", "--tmpfs=/tmp", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
        # As this user, since nobody else may enter the folder.
        own = [f"--name={folder.name}", f"--user={os.getuid()}:{os.getgid()}", f"--volume={folder}:{layout.ROOT}:z"]
        options = ["--rm", *as_in_a_pod, *own, *execution.docker_args, f"--entrypoint={program}"]
        return {"args": ["docker", "run", *options, "--", self.image, *arguments]}

    def force(self, folder: Path) -> list[str] | None:
        return ["docker", "rm", "--force", folder.name]


Launcher = OnHost | InDocker


def on_host(execution: ExecutionConfig, profile: Profile, project: str | None) -> OnHost:
    if not (project and Path(project, "dbt_project.yml").is_file()):
        raise ConfigError(f"Give ProjectConfig.dbt_project_path the folder that holds dbt_project.yml, not {project}.")
    if execution.execution_mode is ExecutionMode.VIRTUALENV:
        usual = (f"dbt-core=={DBT_VERSION}.*", adapter_package(str(target_of(profile).get("type"))))
        dbt = build_environment(execution.py_requirements or usual, execution.virtualenv_dir)
    else:
        dbt = find_dbt(execution.dbt_executable_path)
    python = Path(sys.executable) if execution.invocation_mode is InvocationMode.SUBPROCESS else python_of(dbt)
    return OnHost(python, dbt, Path(project).resolve())


def target_of(profile: Profile) -> dict[str, Any]:
    if not profile.files:
        raise ConfigError("ProfileConfig.secret_name can be read only in a pod; give conn_id or profiles_yml_filepath.")
    profiles = yaml.safe_load(profile.files["profiles.yml"])
    targets = (each.get("outputs", {}).get(profile.target_name) for each in profiles.values() if isinstance(each, dict))
    return dict(next(filter(None, targets), {}))
