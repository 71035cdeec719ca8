"""Holds the project in the image to the one the DAG was drawn from. It reads dbt's parsed manifest."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from cosmos_k8s.protocol.requests import BuildNodes, Prepare, Request
from cosmos_k8s.runtime.dbt.flags import of_types
from cosmos_k8s.runtime.dbt.microbatch import is_microbatch

_BUILT = {"model", "seed", "snapshot", "function"}
TESTS = {"test", "unit_test"}
_REBUILD = (
    "Build the image and the manifest together (cosmos-k8s image), and deploy both. If the DAG is loaded from a "
    "folder, give its vars in ProjectConfig, and delete ~/.cache/cosmos-k8s/manifests."
)


class MismatchError(Exception):
    """Running on would build something other than what the DAG shows."""


def graph_nodes(manifest: Any) -> dict[str, Any]:
    """Everything that a task can run or read."""
    return {**manifest.nodes, **manifest.sources, **manifest.unit_tests, **getattr(manifest, "functions", {})}


def fingerprint(manifest: Any) -> str:
    """A digest of dbt's version and of every file that dbt read."""
    files = sorted((name, file.checksum.checksum) for name, file in manifest.files.items())
    projects = sorted((name, file.checksum) for name, file in manifest.state_check.project_hashes.items())
    return hashlib.sha256(repr((manifest.metadata.dbt_version, projects, files)).encode()).hexdigest()[:16]


def relation(node: Any) -> str:
    return f"{node.database}.{node.schema}.{node.identifier}"


def has_table(node: Any) -> bool:
    return node.resource_type not in ("test", "unit_test") or bool(getattr(node, "should_store_failures", False))


def check_request(request: Request, nodes: Mapping[str, Any], project_fingerprint: str) -> None:
    planned = request.nodes if isinstance(request, BuildNodes | Prepare) else []
    if missing := [uid for uid in planned if uid not in nodes or not nodes[uid].config.enabled]:
        raise MismatchError(
            f"The manifest has {_some(missing)}, which the image's project lacks or disables for this target and "
            f"these vars. {_REBUILD}"
        )
    if request.invocation.fingerprint not in (None, project_fingerprint):
        raise MismatchError(
            "The image changed in the middle of this run: its dbt project is not the one that prepare saw. "
            "Clear the task to run it on the new image, and give each build a tag of its own."
        )
    check_window(request, planned if isinstance(request, BuildNodes) else (), nodes)
    for uid, expected in request.relations.items() if isinstance(request, BuildNodes) else ():
        if (found := relation(nodes[uid]) if uid in nodes else "nothing") != expected:
            raise MismatchError(
                f"With this task's connection, vars and environment {uid} is {found}, but for the rest of the run it "
                f"is {expected}. Give every task the settings that decide where tables go, or clear prepare too."
            )


def check_graph(request: Prepare, selected: set[str], types: set[str], nodes: Mapping[str, Any]) -> None:
    """Compare what dbt itself selects in the image, and the order it needs, with the DAG."""
    unplanned = selected.difference(request.listed)
    if extra := of_types(unplanned, types & _BUILT):
        raise MismatchError(f"The image's project has {_some(extra)}, for which the manifest gave no task. {_REBUILD}")
    if request.tests_matter and (extra := of_types(unplanned, types & TESTS)):
        raise MismatchError(
            f"The image's project has {_some(extra)}, for which the manifest gave no task. If dbt_project.yml, a flag "
            "or the environment sets indirect selection, set ExecutionConfig.test_indirect_selection to match. "
            f"{_REBUILD}"
        )
    # Indirect selection, which the manifest does not hold, may leave tests out.
    if unwanted := of_types(request.nodes, _BUILT) - selected:
        raise MismatchError(f"The manifest selects {_some(unwanted)}, and the image's project does not. {_REBUILD}")
    for uid, parents in request.parents.items():
        if uid in nodes and (new := set(nodes[uid].depends_on_nodes).difference(parents)):
            raise MismatchError(f"In the image {uid} depends on {_some(new)}; in the manifest it does not. {_REBUILD}")


def check_window(request: Request, unique_ids: Iterable[str], nodes: Mapping[str, Any]) -> None:
    if problem := request.invocation.no_window:  # noqa: SIM102
        if batched := [uid for uid in unique_ids if uid in nodes and is_microbatch(nodes[uid])]:
            raise MismatchError(f"{_some(batched)} cannot be built. {problem}")


def _some(unique_ids: Iterable[str]) -> str:
    names = sorted(unique_ids)
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
