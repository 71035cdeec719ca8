"""`cosmos-k8s plan`: the tasks that a DAG would have, without Airflow, dbt or a cluster."""

import json
from collections import Counter
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from cosmos_k8s.graph.manifest import load_manifest
from cosmos_k8s.graph.nodes import Graph
from cosmos_k8s.graph.plan import Plan, PlannedTask, build_plan
from cosmos_k8s.settings.config import RenderConfig, SourceRenderingBehavior, TestBehavior, TestIndirectSelection


def plan(
    manifest: Annotated[str, typer.Option(help="dbt's manifest.json: a file, or a path such as s3://bucket/key.")],
    select: Annotated[list[str] | None, typer.Option("--select", "-s", help="As in dbt. May be repeated.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="As in dbt. May be repeated.")] = None,
    selector: Annotated[str | None, typer.Option(help="A selector from selectors.yml.")] = None,
    test_behavior: Annotated[
        TestBehavior, typer.Option(case_sensitive=False, help="Where tests run.")
    ] = TestBehavior.BUILD,
    indirect_selection: Annotated[
        TestIndirectSelection, typer.Option(case_sensitive=False, help="Which tests come with a selected node.")
    ] = TestIndirectSelection.EAGER,
    source_rendering_behavior: Annotated[
        SourceRenderingBehavior, typer.Option(case_sensitive=False, help="Which sources get a freshness task.")
    ] = SourceRenderingBehavior.NONE,
    source_pruning: Annotated[bool, typer.Option("--source-pruning", help="Drop sources that nothing reads.")] = False,
    by_folder: Annotated[bool, typer.Option("--group-nodes-by-folder", help="One task group per folder.")] = False,
    conn_id: Annotated[str | None, typer.Option(help="The Airflow connection to the manifest's object store.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a tree.")] = False,
) -> None:
    """Show the tasks that a DAG would have, what each runs and what it waits for."""
    render = RenderConfig(
        select=tuple(select or ()),
        exclude=tuple(exclude or ()),
        selector=selector,
        test_behavior=test_behavior,
        source_rendering_behavior=source_rendering_behavior,
        source_pruning=source_pruning,
        group_nodes_by_folder=by_folder,
    )
    planned = build_plan(_read(manifest, conn_id), render, indirect_selection)
    if as_json:
        tasks = [{"id": task.id, "nodes": task.nodes, "upstream": task.upstream} for task in planned.tasks]
        print(json.dumps({"tasks": tasks}, indent=2))
    else:
        Console().print(_tree(planned))


def _read(manifest: str, conn_id: str | None) -> Graph:
    if "://" not in manifest:
        return load_manifest(manifest)
    from cosmos_k8s.airflow.manifest import read_manifest  # Airflow takes seconds to import

    return read_manifest(manifest, conn_id)


def _tree(planned: Plan) -> Tree:
    # Labels are Text, never str: Rich would read brackets in a name as markup.
    counts = Counter(planned.graph.nodes[node].resource_type.value for task in planned.tasks for node in task.nodes)
    summary = ", ".join(_count(number, kind.replace("_", " ")) for kind, number in sorted(counts.items()))
    title = Text.assemble((planned.graph.project_name, "bold"), f": {_count(len(planned.tasks), 'task')} for {summary}")
    branches = {tuple[str, ...](): Tree(title, guide_style="dim")}
    for task in planned.tasks:
        for depth, group in enumerate(task.groups):
            if (path := task.groups[: depth + 1]) not in branches:
                branches[path] = branches[path[:-1]].add(Text(group, "bold blue"))
        branches[task.groups].add(_describe(task, planned.graph))
    return branches[()]


def _describe(task: PlannedTask, graph: Graph) -> Text:
    text = Text.assemble((task.name, "bold"), ("" if task.nodes else "  (no pod)", "dim"))
    if task.upstream:
        text.append(f"\n  after {', '.join(task.upstream)}", "dim")
    for node in map(graph.nodes.__getitem__, task.nodes):
        action = "freshness" if node.has_freshness else node.resource_type.value.replace("_", " ")
        text.append(f"\n  {action} ", "cyan").append(node.dbt_name if node.is_test else node.resource_name)
    return text


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
