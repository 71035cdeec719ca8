"""What prepare asks of the real project: whether it is the DAG's, and which of the DAG's nodes this run builds."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cosmos_k8s.protocol.records import Resolved
from cosmos_k8s.protocol.requests import NO_OP_NODES, Invocation, Prepare, StateComparison
from cosmos_k8s.runtime.dbt import checks, flags, microbatch


@dataclass(frozen=True)
class Project:
    """dbt's answers."""

    nodes: Mapping[str, Any]
    address: dict[str, Any]
    listed: set[str]  # for the request's own selection, of every resource type
    select: Callable[[list[str], list[str], bool], set[str]]  # what to include, what to exclude, whether to warn
    descendants: Callable[[set[str]], set[str]]
    unmeasured: Collection[str]  # sources whose freshness query failed
    appends: Callable[[str], bool]
    with_tables: microbatch.WithTables


def describe(project: Project, invocation: Invocation, unique_ids: Iterable[str], built: Collection[str]) -> Resolved:
    """Return where these nodes' tables are, and what a retry must know of those that are to be built."""
    nodes = {uid: project.nodes[uid] for uid in unique_ids if uid in project.nodes}
    chosen = (node for uid, node in nodes.items() if uid in built)
    windows = microbatch.windows(chosen, invocation, invocation.now, project.with_tables)
    # A first microbatch run that is cut short leaves a table, after which dbt would only look back a little.
    unknown = {uid for uid, node in nodes.items() if microbatch.is_microbatch(node) and uid not in windows}
    return Resolved(
        relations={uid: checks.relation(node) for uid, node in nodes.items() if checks.has_table(node)},
        unsafe=sorted(unknown.union(filter(project.appends, nodes))),
        windows=windows,
    )


def resolve(request: Prepare, project: Project) -> tuple[Resolved, set[str]]:
    """Also return all that dbt selects for the run, whether it has a task or not."""
    types, comparison = flags.resource_types(request.invocation) | {"source"}, request.comparison
    checks.check_graph(request, project.listed, types, project.nodes)
    everything = {*request.nodes, *(uid for uid in request.listed if uid.startswith(NO_OP_NODES))}
    selected = flags.of_types(project.listed, types) | flags.of_types(request.nodes, {"source"})
    if request.nodes and selected.isdisjoint(request.nodes):
        raise checks.MismatchError(
            "dbt selects no node of this DAG; check its resource types and indirect selection, in the flags, the "
            "environment and dbt_project.yml."
        )
    if request.select or request.exclude:
        selected &= project.select(request.select, request.exclude, True)
        if selected.isdisjoint(request.nodes):
            raise checks.MismatchError(
                f"The run's select {request.select} and exclude {request.exclude} match no node of this DAG; "
                "try them with cosmos-k8s plan."
            )
    stale, by_state = None, False
    if comparison and request.invocation.state:
        stale = _stale(request.nodes, comparison, project)
        if by_state := not comparison.forced:
            # A source that is not loaded any more is the very one whose freshness must be checked.
            selected = {uid for uid in selected if uid in stale or uid.startswith("source.")}
    wanted = everything & selected
    has_end_hooks = any(n.resource_type == "operation" and "on-run-end" in n.tags for n in project.nodes.values())
    builds = any(not uid.startswith(("source.", *NO_OP_NODES)) for uid in wanted)
    return replace(
        describe(project, request.invocation, request.parents, wanted),
        selected=sorted(wanted) if by_state or wanted != everything else None,
        stale=None if stale is None else sorted(everything & stale),
        state_id=comparison.state_id if comparison else None,
        builds=builds,
        has_end_hooks=has_end_hooks and builds,
    ), selected


def _stale(nodes: list[str], comparison: StateComparison, project: Project) -> set[str]:
    """What dbt selects against the state, and all that is at or below a node with no good result in its place."""
    known = comparison.up_to_date if comparison.address in (None, project.address) else {}
    relations = {uid: checks.relation(project.nodes[uid]) for uid in nodes if checks.has_table(project.nodes[uid])}
    unbuilt = {
        uid
        for uid in nodes
        if not uid.startswith("source.") and (uid not in known or known[uid] not in (None, relations.get(uid)))
    }
    unbuilt.update(project.unmeasured)
    return unbuilt | project.descendants(unbuilt) | project.select(comparison.selectors, [], not comparison.forced)
