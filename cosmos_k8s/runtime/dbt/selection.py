"""What prepare asks of the real project: whether it is the DAG's, and which of the DAG's nodes this run builds."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from cosmos_k8s.protocol.requests import NO_OP_NODES, Job, Survey
from cosmos_k8s.runtime.dbt import checks


@dataclass(frozen=True)
class Project:
    """dbt's answers."""

    nodes: Mapping[str, Any]
    address: dict[str, Any]
    listed: set[str]  # for the DAG's own selection
    select: Callable[[list[str], list[str]], set[str]]
    descendants: Callable[[set[str]], set[str]]
    unmeasured: Collection[str]  # sources whose freshness query failed


def take_survey(job: Job, survey: Survey, project: Project) -> dict[str, Any]:
    """Return the journal's record. `selected` and `stale` are None where they would be everything."""
    checks.check_graph(survey, job.nodes, project.listed, project.nodes)
    relations = {
        uid: checks.relation(node)
        for uid, node in project.nodes.items()
        if uid in survey.parents and node.resource_type not in ("test", "unit_test")
    }
    wanted = everything = {*job.nodes, *(uid for uid in survey.listed if uid.startswith(NO_OP_NODES))}
    if survey.select or survey.exclude:
        wanted = wanted & project.select(survey.select, survey.exclude)
        if wanted.isdisjoint(job.nodes):
            raise checks.MismatchError(
                f"The run's select {survey.select} and exclude {survey.exclude} match no node of this DAG; "
                "try them with cosmos-k8s plan."
            )
    stale = everything & _stale(job, survey, project, relations) if job.state else None
    if stale is not None and not survey.forced:
        # A source that is not loaded any more is the very one whose freshness must be checked.
        wanted = {uid for uid in wanted if uid in stale or uid.startswith("source.")}
    has_end_hooks = any(n.resource_type == "operation" and "on-run-end" in n.tags for n in project.nodes.values())
    builds = any(not uid.startswith(("source.", *NO_OP_NODES)) for uid in wanted)
    return {
        "selected": None if wanted is everything else sorted(wanted),
        "stale": None if stale is None else sorted(stale),
        "builds": builds,
        "has_end_hooks": has_end_hooks and builds,
        "relations": relations,
    }


def _stale(job: Job, survey: Survey, project: Project, relations: Mapping[str, str]) -> set[str]:
    """What dbt selects against the state, and all that is at or below a node with no good result in its place."""
    known = survey.up_to_date if survey.address in (None, project.address) else {}
    owed = {
        uid
        for uid in job.nodes
        if not uid.startswith("source.") and (uid not in known or known[uid] not in (None, relations.get(uid)))
    }
    owed.update(project.unmeasured)
    return owed | project.descendants(owed) | project.select(survey.state_select, [])
