"""On generated projects and selections, the nodes equal real `dbt ls` and the order is one that `dbt build` allows.

For a longer search, set COSMOS_K8S_TEST_SEEDS to a range such as 10-30.
"""

import json
import os
import random
import subprocess
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from cosmos_k8s.errors import SelectionError
from cosmos_k8s.graph.manifest import load_manifest
from cosmos_k8s.graph.plan import build_plan
from cosmos_k8s.graph.selection import select_nodes
from cosmos_k8s.settings.config import RenderConfig, TestBehavior
from tests.graph import generated

FIRST_SEED, LAST_SEED = map(int, os.environ.get("COSMOS_K8S_TEST_SEEDS", "1-2").split("-"))
SEEDS = range(FIRST_SEED, LAST_SEED + 1)
SELECTIONS = 100


def as_arguments(selection):
    return [
        word
        for key, values in selection.items()
        for value in ([values] if isinstance(values, str) else values)
        for word in (f"--{key.replace('_', '-')}", value)
    ]


def ancestry(parents):
    @cache
    def above(node):
        return frozenset(parents[node]).union(*map(above, parents[node]))

    return above


@pytest.fixture(scope="module")
def projects(dbt_bin, tmp_path_factory):
    folders = {seed: tmp_path_factory.mktemp(f"generated{seed}") for seed in SEEDS}
    selections = {}
    for seed, folder in folders.items():
        generated.write_project(folder, seed)
        rng = random.Random(seed)
        selections[seed] = [{"indirect_selection": "eager"}, *(generated.selection(rng) for _ in range(SELECTIONS))]
        (folder / "questions.json").write_text(json.dumps(list(map(as_arguments, selections[seed]))))
    command = [dbt_bin.with_name("python"), Path(__file__).with_name("dbt_oracle.py"), *folders.values()]
    oracle = subprocess.run(command, capture_output=True, text=True)
    assert oracle.returncode == 0, oracle.stdout + oracle.stderr

    found = {}
    for seed, folder in folders.items():
        answers = json.loads((folder / "answers.json").read_text())
        parents = defaultdict(set)
        for parent, child in answers["edges"]:
            parents[child].add(parent)
        found[seed] = SimpleNamespace(
            graph=load_manifest(folder / "target/manifest.json"),
            cases=list(zip(selections[seed], map(set, answers["listings"]), strict=True)),
            above=ancestry(parents),
        )
    return found


def plans(project, behavior, **settings):
    """Yield each selection's plan, with each node's task and each task's ancestors, beside the nodes it must run."""
    for selection, listed in project.cases:
        nodes = [project.graph.nodes[unique_id] for unique_id in listed]
        runnable = {
            node.unique_id
            for node in nodes
            if (node.is_test and behavior is not TestBehavior.NONE)
            or (node.resource_type in ("model", "seed", "snapshot") and not node.is_ephemeral and node.name != "blank")
            or (node.name == "raw_t1" and settings.get("source_rendering_behavior"))
        }
        asked = dict(selection)
        indirect = asked.pop("indirect_selection")
        render = RenderConfig(test_behavior=behavior, **asked, **settings)
        if not runnable:
            with pytest.raises(SelectionError):
                build_plan(project.graph, render, indirect)
            continue
        tasks = build_plan(project.graph, render, indirect).tasks
        yield SimpleNamespace(
            selection=selection,
            runnable=runnable,
            tasks=tasks,
            task_of={node: task.id for task in tasks for node in task.nodes},
            upstream=ancestry({task.id: task.upstream for task in tasks}),
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_selection_equals_dbt_ls(projects, seed):
    project = projects[seed]
    assert len({frozenset(listed) for _, listed in project.cases}) > SELECTIONS / 2  # the questions are varied
    for selection, listed in project.cases:
        if listed:
            assert select_nodes(project.graph, **selection) == listed, selection
        else:
            with pytest.raises(SelectionError, match="matches nothing"):
                select_nodes(project.graph, **selection)


@pytest.mark.parametrize("settings", [{}, {"source_rendering_behavior": "all", "group_nodes_by_folder": True}])
@pytest.mark.parametrize("behavior", TestBehavior)
@pytest.mark.parametrize("seed", SEEDS)
def test_each_node_runs_once_and_after_every_dbt_ancestor(projects, seed, behavior, settings):
    project = projects[seed]
    for plan in plans(project, behavior, **settings):
        assert Counter(node for task in plan.tasks for node in task.nodes) == Counter(plan.runnable), plan.selection
        seen = set()
        for task in plan.tasks:
            assert task.id not in seen and seen.issuperset(task.upstream), plan.selection
            seen.add(task.id)

        for node, task in plan.task_of.items():
            for ancestor in project.above(node) & plan.runnable:
                # dbt also lets a test hold back the tests of its descendants; here that is promised only for builds.
                if ancestor.startswith("test.") and (behavior is TestBehavior.AFTER_ALL or "test." in node):
                    continue
                assert plan.task_of[ancestor] in {task, *plan.upstream(task)}, (plan.selection, ancestor, node)
            if node.startswith("unit_test.") and (model := project.graph.nodes[node].depends_on[0]) in plan.runnable:
                assert task == plan.task_of[model], (plan.selection, node)


@pytest.mark.parametrize("behavior", [TestBehavior.BUILD, TestBehavior.AFTER_EACH])
@pytest.mark.parametrize("seed", [seed for seed in SEEDS if seed % 2])  # in even ones a seed adds an edge of ours
def test_nothing_holds_back_a_node_that_dbt_would_let_run(projects, seed, behavior):
    project = projects[seed]
    for plan in plans(project, behavior):
        for node, task in plan.task_of.items():
            if "test." not in node:
                waits_for = {other for other, its_task in plan.task_of.items() if its_task in plan.upstream(task)}
                extra = {other for other in waits_for - project.above(node) if not other.startswith("unit_test.")}
                assert not extra, (plan.selection, node)
