"""Task ids. The expected ones are astronomer-cosmos 1.15.1's, wherever it can draw the project at all."""

import re

import pytest

from cosmos_k8s.errors import ConfigError
from cosmos_k8s.graph.plan import build_plan
from cosmos_k8s.settings.config import RenderConfig
from tests.graph.by_hand import graph, node, tasks


@pytest.mark.parametrize(
    ("behavior", "expected"),
    [
        ("build", "orders_model_build 売上_model_build raw_orders_seed_build customer_history_snapshot_build"),
        ("build", "shop_raw_orders_source feeds_late_source customers_v2_model_build"),
        ("after_each", "orders.run orders.test customers_v2_run shop_raw_orders.source shop_raw_orders.test"),
        ("after_all", "orders_run raw_orders_seed customer_history_snapshot awkward_test"),
        ("none", "orders_run paid_run feeds_late_source"),
    ],
)
def test_ids_are_those_of_cosmos(awkward, behavior, expected):
    assert tasks(awkward, test_behavior=behavior, source_rendering_behavior="all").keys() >= set(expected.split())


def test_the_root_project_keeps_an_id_that_a_package_also_wants(awkward):
    planned = tasks(awkward)
    assert planned["totals_model_build"].node.package_name == "awkward"
    assert planned["billing_totals_model_build"].display_name == "totals_model_build (billing)"


def test_a_varied_id_never_displaces_another_models():
    planned = tasks(graph(node("a"), node("a", package="lib"), node("lib_a", package="zoo")), test_behavior="none")
    assert planned["lib_a_run"].node.unique_id == "model.zoo.lib_a"
    assert len(planned) == 3


def test_folders_of_one_name_stay_apart_and_a_model_yields_to_a_folder(awkward):
    plan = build_plan(awkward, RenderConfig(test_behavior="after_each", group_nodes_by_folder=True))
    assert plan.task_for("stg_orders").groups == ("models", "staging", "shared", "stg_orders")
    assert plan.task_for("model.awkward.totals").id == "models.marts.shared.totals_run"
    assert plan.task_for("lines").id == "models.orders.lines.run"
    assert plan.task_for("orders").id == "models.awkward_orders.run"
    assert plan.group_labels == {"models.awkward_orders": "orders (awkward)"}


@pytest.mark.parametrize("by_folder", [False, True])
@pytest.mark.parametrize("behavior", ["build", "after_each"])
def test_any_name_gives_an_id_that_airflow_accepts(behavior, by_folder):
    names = ["done", "prepare", "a b", "a_b", "a+b", "बिक्री", "x" * 240, "x" * 241]
    folders = ["finish", "models/v1.2", "models/v1_2", "../shared", "/".join(["deep"] * 60), "m", "m", "m"]
    models = [node(name, folder=folder) for name, folder in zip(names, folders, strict=True)]
    checks = [node(f"t{number}", model.unique_id, kind="test") for number, model in enumerate(models)]
    plan = build_plan(graph(*models, *checks), RenderConfig(test_behavior=behavior, group_nodes_by_folder=by_folder))

    ids = [task.id for task in plan.tasks]
    groups = {".".join(task.groups[: depth + 1]) for task in plan.tasks for depth in range(len(task.groups))}
    everything = [*ids, *groups, "prepare", "finish", "done"]
    assert len(set(everything)) == len(everything)
    assert all(re.fullmatch(r"[\w-]+", part) for task in plan.tasks for part in (*task.groups, task.name))
    assert max(map(len, ids)) <= 210
    shown = " ".join([*(task.display_name or task.name for task in plan.tasks), *groups, *plan.group_labels.values()])
    assert all(name in shown for name in names)


def test_users_can_choose_ids_and_display_names(awkward):
    planned = tasks(awkward, normalize_task_id=lambda one: "sales" if one.name == "売上" else one.name)
    assert planned["sales"].display_name == "売上_model_build"
    assert {"totals", "billing_totals", "clock_is_set_test"} <= planned.keys()
    planned = tasks(awkward, normalize_task_display_name=lambda one: one.name.upper())
    assert planned["orders_model_build"].display_name == "ORDERS"


@pytest.mark.parametrize("result", ["two words", "", None])
def test_an_unusable_id_from_the_user_names_the_node(result):
    with pytest.raises(ConfigError, match=r"normalize_task_id returned .* for model.p.a"):
        tasks(graph(node("a")), normalize_task_id=lambda _: result)
