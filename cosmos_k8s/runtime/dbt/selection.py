"""What prepare asks of the real project: whether it is the DAG's, and which of the DAG's nodes this run builds."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cosmos_k8s.protocol.records import Resolved
from cosmos_k8s.protocol.requests import NO_OP_NODES, Prepare, StateComparison
from cosmos_k8s.runtime.dbt import checks


@dataclass(frozen=True)
class Project:
    """dbt's answers."""

    nodes: Mapping[str, Any]
    address: dict[str, Any]
    listed: set[str]  # for the request's own selection
    select: Callable[[list[str], list[str]], set[str]]
    descendants: Callable[[set[str]], set[str]]
    unmeasured: Collection[str]  # sources whose freshness query failed
    is_unsafe: Callable[[str], bool]


def describe(project: Project, unique_ids: Iterable[str]) -> Resolved:
    """Return where these nodes' tables are, and which of them must not be built twice."""
    nodes = [project.nodes[uid] for uid in unique_ids if uid in project.nodes]
    return Resolved(
        relations={node.unique_id: checks.relation(node) for node in nodes if checks.has_table(node)},
        unsafe=sorted(node.unique_id for node in nodes if project.is_unsafe(node.unique_id)),
    )


def resolve(request: Prepare, project: Project) -> Resolved:
    checks.check_graph(request, project.listed, project.nodes)
    resolved, comparison = describe(project, request.parents), request.comparison
    wanted = everything = {*request.nodes, *(uid for uid in request.listed if uid.startswith(NO_OP_NODES))}
    if request.select or request.exclude:
        wanted = wanted & project.select(request.select, request.exclude)
        if wanted.isdisjoint(request.nodes):
            raise checks.MismatchError(
                f"The run's select {request.select} and exclude {request.exclude} match no node of this DAG; "
                "try them with cosmos-k8s plan."
            )
    stale = None
    if comparison and request.invocation.state:
        stale = everything & _stale(request.nodes, comparison, project, resolved.relations)
        if not comparison.forced:
            # A source that is not loaded any more is the very one whose freshness must be checked.
            wanted = {uid for uid in wanted if uid in stale or uid.startswith("source.")}
    has_end_hooks = any(n.resource_type == "operation" and "on-run-end" in n.tags for n in project.nodes.values())
    builds = any(not uid.startswith(("source.", *NO_OP_NODES)) for uid in wanted)
    return replace(
        resolved,
        selected=None if wanted is everything else sorted(wanted),
        stale=None if stale is None else sorted(stale),
        state_id=comparison.state_id if comparison else None,
        builds=builds,
        has_end_hooks=has_end_hooks and builds,
    )


def _stale(nodes: list[str], comparison: StateComparison, project: Project, relations: Mapping[str, str]) -> set[str]:
    """What dbt selects against the state, and all that is at or below a node with no good result in its place."""
    known = comparison.up_to_date if comparison.address in (None, project.address) else {}
    unbuilt = {
        uid
        for uid in nodes
        if not uid.startswith("source.") and (uid not in known or known[uid] not in (None, relations.get(uid)))
    }
    unbuilt.update(project.unmeasured)
    return unbuilt | project.descendants(unbuilt) | project.select(comparison.selectors, [])
