"""Schedules a DAG on the data it reads, so that ingestion starts it and one project can span several DAGs."""

from airflow.sdk import Asset

from cosmos_k8s.airflow.dag.loading import load_graph
from cosmos_k8s.airflow.task.assets import dbt_asset
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.graph.nodes import DbtNode, Graph
from cosmos_k8s.graph.plan import build_plan
from cosmos_k8s.report.assets import is_table
from cosmos_k8s.settings.config import (
    ExecutionConfig,
    ProfileConfig,
    ProjectConfig,
    RenderConfig,
    TestIndirectSelection,
)
from cosmos_k8s.settings.layers import PROFILE_KEYS, Settings


def upstream_assets(
    project_config: ProjectConfig,
    profile_config: ProfileConfig,
    render_config: RenderConfig | None = None,
    execution_config: ExecutionConfig | None = None,
) -> list[Asset]:
    """Return the assets of the sources and tables that a DAG with these settings reads and does not build.

    `profile_config` is that of the DAG that builds those tables. As a `schedule` the list waits for all of them.
    `AssetAny(*assets)` starts on any one.
    """
    render = render_config or RenderConfig()
    graph = load_graph(project_config, profile_config, execution_config or ExecutionConfig(), render)
    plan = build_plan(graph, render, TestIndirectSelection.EAGER, project_config.project_name)
    inputs = _inputs(graph, plan.selected)
    if not inputs:
        raise ConfigError("The selected nodes read nothing that they do not build; give this DAG a time schedule.")
    # A model may have a profile of its own. Whether it is allowed one is for the DAG that builds it to say.
    settings = Settings({}, ExecutionConfig(allow_model_settings=PROFILE_KEYS), profile_config, ())
    metas = {uid: {"profile_config": graph.nodes[uid].meta.get("profile_config")} for uid in inputs if is_table(uid)}
    return [dbt_asset(settings.for_node(uid, metas.get(uid, {})).profile_config, uid) for uid in inputs]


def _inputs(graph: Graph, selected: frozenset[str]) -> list[str]:
    tables = {uid: node for uid, node in graph.nodes.items() if is_table(uid) and not node.is_ephemeral}
    built = selected & tables.keys()
    # Tests count only in a DAG of tests alone. Elsewhere one may read a table that waits for this very DAG.
    readers = built or {uid for uid in selected if graph.nodes[uid].is_test}
    writers = {_relation(node): uid for uid, node in tables.items()}
    found, seen, stack = set(), set(readers), list(readers)
    while stack:
        for uid in graph.nodes[stack.pop()].depends_on:
            if uid in seen or uid not in graph.nodes:
                continue
            seen.add(uid)
            if uid.startswith("source."):
                found.add(writers.get(_relation(graph.nodes[uid]), uid))  # a source may be a seed's table
            elif uid in tables:
                found.add(uid)
            else:
                stack.append(uid)
    return sorted(found - built)


def _relation(node: DbtNode) -> tuple[str, ...]:
    return tuple((part or "").lower() for part in (node.database, node.schema, node.alias))
