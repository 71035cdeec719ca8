"""The dbt commands of a request, and the arguments that they share, however dbt is called."""

import os
from collections.abc import Iterator
from pathlib import Path

from cosmos_k8s.protocol.requests import BuildNodes, Finish, Invocation, Prepare, Request
from cosmos_k8s.runtime import workspace


def shared_arguments(invocation: Invocation, folders: workspace.Folders) -> list[str]:
    project = Path(invocation.project_dir or os.environ.get("DBT_PROJECT_DIR", ".")).resolve()
    if invocation.install_deps:
        project = workspace.writable_project(project, folders.work)
    paths = ["--project-dir", str(project), "--profiles-dir", str(folders.profile), "--log-path", str(folders.work)]
    return [*paths, *invocation.project_flags]


def modes(invocation: Invocation) -> list[str]:
    """Which of these dbt is to build with, by its last flag for each, or else by the environment."""
    flags = [flag.partition("=")[0] for flag in (*invocation.global_flags, *invocation.command_flags)]

    def is_on(mode: str) -> bool:
        if given := [flag for flag in flags if flag in (f"--{mode}", f"--no-{mode}")]:
            return given[-1] == f"--{mode}"
        value = os.environ.get(f"DBT_ENGINE_{mode.upper()}") or os.environ.get(f"DBT_{mode.upper()}", "")
        return value.strip().lower() not in ("", "0", "false", "f", "no", "n", "off")

    return list(filter(is_on, ("empty", "sample", "defer")))


def commands(request: Request) -> Iterator[tuple[list[str], set[str] | None]]:
    """Yield each with the nodes that it must run, or None where dbt selects them."""
    flags = request.invocation.command_flags
    match request:
        case Prepare():
            yield ["build", *flags, *request.selection], None
        case Finish():
            yield ["build", *flags], set(request.nodes)
        case BuildNodes():
            left = set(request.nodes).difference(request.done)
            if sources := {uid for uid in left if uid.startswith("source.")}:
                yield ["source", "freshness"], sources
            # dbt build runs a unit test only together with its model.
            has_model = any(uid.startswith("model.") for uid in left)
            if alone := {uid for uid in left if uid.startswith("unit_test.") and not has_model}:
                yield ["test"], alone
            if rest := (left - sources - alone if left else set(request.nodes)):
                yield ["build", *flags], rest
        case _:
            yield [*request.command, *flags], None
