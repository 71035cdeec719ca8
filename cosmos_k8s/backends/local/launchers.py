"""How each mode starts the runner in a job's folder."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cosmos_k8s.backends.bundle import NO_IMAGE, bootstrap
from cosmos_k8s.backends.local.environments import build_environment, find_dbt, python_of, usual_requirements
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.spec import LocalSettings, TaskSpec
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.protocol import layout
from cosmos_k8s.settings.config import ExecutionConfig, ExecutionMode, InvocationMode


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

    def ensure_ended(self, folder: Path) -> None:
        """For a job whose locks are free. Its own process held them."""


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

    def ensure_ended(self, folder: Path) -> None:
        """Only docker's client held the locks, and a container outlives that."""
        done = subprocess.run(["docker", "rm", "--force", folder.name], capture_output=True, text=True)
        if done.returncode and not re.search("No such container|already in progress", done.stderr, re.IGNORECASE):
            problem = f"Container {folder.name} may still be writing; check that Docker is running"
            raise Failure(Kind.RESULT_LOST, f"{problem}: {done.stderr}", retry=True)


Launcher = OnHost | InDocker


def launcher_of(spec: TaskSpec) -> Launcher:
    assert isinstance(spec.where, LocalSettings)
    execution, project = spec.where.execution, spec.request.invocation.project_dir
    if execution.execution_mode is ExecutionMode.DOCKER:
        if not spec.where.image:
            raise ConfigError(NO_IMAGE)
        return InDocker(execution, spec.where.image)
    if not (project and Path(project, "dbt_project.yml").is_file()):
        raise ConfigError(f"Give ProjectConfig.dbt_project_path the folder that holds dbt_project.yml, not {project}.")
    adapter = str(target_of(spec.profile).get("type"))
    if execution.execution_mode is ExecutionMode.VIRTUALENV:
        usual = usual_requirements(adapter)
        dbt = build_environment(execution.py_requirements or usual, execution.virtualenv_dir)
    else:
        dbt = find_dbt(execution.dbt_executable_path)
    python = Path(sys.executable) if execution.invocation_mode is InvocationMode.SUBPROCESS else python_of(dbt)
    return OnHost(python, dbt, Path(project).resolve())


def target_of(profile: Profile) -> dict[str, Any]:
    if not profile.files:
        raise ConfigError(
            "Only a pod can read ProfileConfig.secret_name, and here dbt runs or parses beside Airflow; give conn_id "
            "or profiles_yml_filepath, or with pods give ProjectConfig.manifest_path."
        )
    profiles = yaml.safe_load(profile.files["profiles.yml"])
    named = [profiles[profile.name]] if profile.name else [each for each in profiles.values() if "outputs" in each]
    targets = [each["outputs"][profile.target_name] for each in named if profile.target_name in each["outputs"]]
    if len(targets) != 1:
        raise ConfigError(f"{len(targets)} profiles have the target {profile.target_name}; give profile_name.")
    return dict(targets[0])
