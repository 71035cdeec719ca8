"""The dbt commands of a request, and the arguments that they share, however dbt is called."""

import os
from collections.abc import Iterator
from pathlib import Path

from cosmos_k8s.protocol.records import Excluded, Resolved
from cosmos_k8s.protocol.requests import BuildNodes, Finish, Invocation, ListRelations, Prepare, Request
from cosmos_k8s.runtime import workspace
from cosmos_k8s.runtime.dbt.flags import of_types, resource_types
from cosmos_k8s.runtime.journal import Journal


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


def own_nodes(request: BuildNodes) -> set[str]:
    """A task's flags or environment may leave out a resource type that prepare's did not."""
    return of_types(request.nodes, resource_types(request.invocation) | {"source"})


def commands(request: Request, journal: Journal) -> Iterator[tuple[list[str], set[str] | None]]:
    """Yield each with the nodes that it must run, or None where dbt selects them."""
    flags = request.invocation.command_flags
    match request:
        case Prepare():
            yield ["build", *flags, *request.selection], None
        case Finish():
            yield ["build", *flags], set(request.nodes)
        case BuildNodes():
            nodes = own_nodes(request)
            if excluded := set(request.nodes).difference(nodes, request.done):
                journal.write(Excluded(sorted(excluded)))
            left = nodes.difference(request.done)
            if sources := {uid for uid in left if uid.startswith("source.")}:
                yield ["source", "freshness"], sources
            # dbt build runs a unit test only together with its model.
            has_model = any(uid.startswith("model.") for uid in left)
            if alone := {uid for uid in left if uid.startswith("unit_test.") and not has_model}:
                yield ["test"], alone
            if rest := (left - sources - alone if left else nodes):
                yield ["build", *flags], rest
        case ListRelations(command=["run-operation", *_]):  # which selects nothing, and would run its macro
            journal.write(Resolved(relations={}, unsafe=[]))
        case _:
            yield [*request.command, *flags], None
