"""The graph that a DAG is drawn from: the manifest's, or that of a project folder which dbt parses."""

import hashlib
import os
import re
import shutil
from pathlib import Path

from airflow.sdk import DAG

from cosmos_k8s.airflow.dag.templates import render_project
from cosmos_k8s.airflow.manifest import read_manifest
from cosmos_k8s.airflow.task.connections import load_profile
from cosmos_k8s.airflow.task.invocation import as_yaml
from cosmos_k8s.backends.local.backend import LocalBackend
from cosmos_k8s.backends.local.cache import cache_dir, holding, name_for
from cosmos_k8s.errors import ConfigError, ManifestError
from cosmos_k8s.execution.host import Host
from cosmos_k8s.execution.run import run
from cosmos_k8s.execution.spec import LocalSettings, TaskInstance, TaskSpec
from cosmos_k8s.graph.nodes import Graph
from cosmos_k8s.image.project import project_files
from cosmos_k8s.protocol.requests import ExportFiles, Invocation
from cosmos_k8s.settings.config import (
    ExecutionConfig,
    ExecutionMode,
    InvocationMode,
    LoadMode,
    ProfileConfig,
    ProjectConfig,
    RenderConfig,
)
from cosmos_k8s.state.artifacts import MANIFEST

_VARIABLE = re.compile(rb"""env_var\(\s*\\?['"]+(\w+)""")


def load_graph(
    project: ProjectConfig,
    profile: ProfileConfig,
    execution: ExecutionConfig,
    render: RenderConfig,
    dag: DAG | None = None,
) -> Graph:
    method, folder = render.load_method, project.dbt_project_path
    if method is LoadMode.DBT_MANIFEST or (method is LoadMode.AUTOMATIC and (project.manifest_path or not folder)):
        return read_manifest(project.manifest_path, project.manifest_conn_id)
    if not folder:
        raise ConfigError("LoadMode.DBT_LS parses the project's folder; give ProjectConfig.dbt_project_path.")
    dbt = (execution.dbt_executable_path, execution.py_requirements)
    installed = (found := shutil.which(execution.dbt_executable_path)) and Path(found).stat().st_mtime_ns
    rendered, with_text, unknown = render_project(project, dag)
    # DAGs may render the same templates differently.
    owner = (dict(project), dag.dag_id if dag and rendered != project else None)
    home = cache_dir("manifests", name_for(folder, owner, dict(profile) | {"profile_mapping": None}, dbt))
    manifest = home / f"{name_for(_version(Path(folder), with_text, profile), dict(with_text), installed)}.json"
    with holding(home / "lock"):
        if not manifest.exists():
            # The project's own defaults come first. Where it has none, any text may do for a parse.
            for values in (rendered, with_text):
                try:
                    (home / "draft").write_bytes(_parse(values, profile, execution, home / "partial"))
                    break
                except ManifestError as error:
                    if not unknown:
                        raise
                    if values is with_text:
                        advice = f"Only a run knows {', '.join(unknown)}; give dbt a default for parsing."
                        raise ManifestError(f"{error}\n{advice}") from None
            for old in home.glob("*.json"):
                old.unlink()
            (home / "draft").replace(manifest)
        return read_manifest(str(manifest))


def _version(folder: Path, project: ProjectConfig, profile: ProfileConfig) -> str:
    """A digest of every file that dbt reads, and of the environment variables that they name."""
    digest, names = hashlib.sha256(), set()
    env = {**os.environ, **project.env_vars}
    files = project_files(folder, env, project.dbt_vars)
    for file in [*files, *([Path(profile.profiles_yml_filepath)] if profile.profiles_yml_filepath else [])]:
        # A seed's rows are no part of the graph.
        content = b"" if file.suffix == ".csv" or not file.exists() else file.read_bytes()
        digest.update(repr((os.path.relpath(file, folder.resolve()), len(content))).encode() + content)
        names.update(_VARIABLE.findall(content))
    return name_for(digest.hexdigest(), [env.get(name.decode()) for name in sorted(names)])


def _parse(project: ProjectConfig, config: ProfileConfig, execution: ExecutionConfig, cache: Path) -> bytes:
    profile = load_profile(config)
    invocation = Invocation(
        project_flags=[*profile.flags, "--vars", as_yaml(project.dbt_vars)],
        env=profile.env | {name: str(value) for name, value in project.env_vars.items()},
        project_dir=os.path.abspath(str(project.dbt_project_path)),  # noqa: PTH100
        dbt_executable="dbt" if execution.invocation_mode is InvocationMode.SUBPROCESS else None,
        install_deps=project.install_dbt_deps,
    )
    if execution.execution_mode is not ExecutionMode.VIRTUALENV:
        execution = execution.model_copy(update={"execution_mode": ExecutionMode.LOCAL})
    spec = TaskSpec(
        task=TaskInstance(dag_id="", run_id="", task_id=str(cache)),
        subject="dbt parse",
        request=ExportFiles(invocation=invocation, command=["parse"], exports=[MANIFEST]),
        where=LocalSettings(execution=execution),
        profile=profile,
    )
    outcome = run(spec, LocalBackend(host := Host(), cache), host)
    if outcome.failure:
        raise ManifestError(f"dbt cannot parse {invocation.project_dir}: {outcome.failure.message}")
    return outcome.file(MANIFEST)
