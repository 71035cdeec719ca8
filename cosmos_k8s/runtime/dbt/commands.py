"""The dbt commands of a job, and the arguments that they share, however dbt is called."""

import os
from collections.abc import Iterator
from pathlib import Path

from cosmos_k8s.protocol.requests import Job
from cosmos_k8s.runtime import workspace


def shared_arguments(job: Job, folders: workspace.Folders) -> list[str]:
    project = Path(job.project_dir or os.environ.get("DBT_PROJECT_DIR", ".")).resolve()
    if job.install_deps:
        project = workspace.writable_project(project, folders.work)
    paths = ["--project-dir", str(project), "--profiles-dir", str(folders.profile), "--log-path", str(folders.work)]
    return [*paths, *job.project_flags]


def commands(job: Job) -> Iterator[tuple[list[str], set[str] | None]]:
    """Yield each with the nodes that it must run, or None where dbt selects them."""
    build = [*job.command, *job.command_flags]
    if job.role != "nodes":
        yield build, set(job.nodes) if job.role == "finish" else None
        return
    left = set(job.nodes).difference(job.done)
    if sources := {uid for uid in left if uid.startswith("source.")}:
        yield ["source", "freshness"], sources
    # dbt build runs a unit test only together with its model.
    has_model = any(uid.startswith("model.") for uid in left)
    if alone := {uid for uid in left if uid.startswith("unit_test.") and not has_model}:
        yield ["test"], alone
    if rest := (left - sources - alone if left else set(job.nodes)):
        yield build, rest
