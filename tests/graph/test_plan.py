"""Where each node and test runs, and what waits for what."""

import pytest

from cosmos_k8s.errors import ManifestError, SelectionError
from cosmos_k8s.graph.plan import build_plan
from cosmos_k8s.settings.config import RenderConfig
from tests.graph.by_hand import graph, node, tasks

RELATIONSHIPS = "relationships_stg_orders_customer_id__id__ref_stg_customers__test"
UNIT_TEST = "unit_test.awkward.lines.lines_keep_amounts"


def test_each_task_builds_its_own_node_and_no_other(awkward):
    planned = tasks(awkward, test_behavior="none")
    assert planned["orders_run"].nodes == ("model.awkward.orders",)
    assert planned["awkward_run"].nodes == ("model.awkward.awkward",)
    assert not [unique_id for task in planned.values() for unique_id in task.nodes if "test." in unique_id]


def test_an_ephemeral_model_keeps_the_order_and_runs_nothing(awkward):
    planned = tasks(awkward)
    assert planned["paid_model_build"].nodes == ()
    assert planned["paid_model_build"].upstream == ("stg_orders_model_build",)
    assert planned["orders_model_build"].upstream == ("paid_model_build",)


def test_order_is_kept_across_excluded_models(awkward):
    planned = tasks(awkward, exclude=["paid", "orders.sql"], test_behavior="none")
    assert planned["totals_run"].upstream == ("stg_orders_run",)


def test_a_seed_runs_before_whatever_reads_its_table_as_a_source(awkward):
    assert tasks(awkward, test_behavior="none")["stg_orders_run"].upstream == ("raw_orders_seed",)
    planned = tasks(awkward, source_rendering_behavior="all")
    assert planned["shop_raw_orders_source"].upstream == ("raw_orders_seed_build",)
    assert planned["feeds_late_source"].upstream == ("raw_customers_seed_build",)
    assert planned["feeds_missing_source"].upstream == ()


def test_a_test_joins_the_parent_that_descends_from_its_other_parents(awkward):
    expected = ("model.awkward.lines", UNIT_TEST, "test.awkward.lines_match_orders")
    assert tasks(awkward)["lines_model_build"].nodes == expected


def test_a_test_of_unrelated_parents_blocks_only_what_descends_from_both(awkward):
    planned = tasks(awkward, test_behavior="after_each")
    assert planned[RELATIONSHIPS].upstream == ("stg_customers_run", "stg_orders.run")
    assert [task.id for task in planned.values() if RELATIONSHIPS in task.upstream] == ["customers_v2_run"]


def test_a_source_test_blocks_its_readers_without_freshness_and_a_parentless_test_runs(awkward):
    planned = tasks(awkward)
    assert planned["stg_orders_model_build"].upstream == ("shop_raw_orders_test",)
    assert planned["clock_is_set_test"].nodes == ("test.awkward.clock_is_set",)
    assert not [unique_id for task in planned.values() for unique_id in task.nodes if unique_id.startswith("source.")]


@pytest.mark.parametrize("behavior", ["build", "after_each", "after_all"])
def test_a_unit_test_runs_in_its_models_task_unless_excluded(awkward, behavior):
    plan = build_plan(awkward, RenderConfig(test_behavior=behavior))
    assert plan.task_for(UNIT_TEST) == plan.task_for("lines")
    planned = tasks(awkward, test_behavior=behavior, exclude="resource_type:unit_test")
    assert not any(UNIT_TEST in task.nodes for task in planned.values())


def test_after_all_runs_every_data_test_in_one_task_below_the_leaves(awkward):
    plan = build_plan(awkward, RenderConfig(test_behavior="after_all"), project_name="shop")
    *others, last = plan.tasks
    assert (last.id, len(last.nodes)) == ("shop_test", 7)
    assert set(last.upstream) == {task.id for task in others} - {up for task in others for up in task.upstream}


@pytest.mark.parametrize("behavior", ["build", "after_each"])
def test_tests_alone_are_grouped_by_the_node_they_test(awkward, behavior):
    planned = tasks(awkward, select="resource_type:test", test_behavior=behavior)
    assert len(planned["orders_test"].nodes) == 2
    assert planned["orders_test"].upstream == ("stg_orders_test",)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"source_rendering_behavior": "none"}, ""),
        ({"source_rendering_behavior": "all"}, "bare hidden idle tested timed"),
        ({"source_rendering_behavior": "with_tests_or_freshness"}, "idle tested timed"),
        ({"source_rendering_behavior": "all", "source_pruning": True}, "bare hidden tested timed"),
        ({"source_rendering_behavior": "all", "source_pruning": True, "exclude": "inline t"}, "bare hidden timed"),
        ({"source_rendering_behavior": "all", "select": "reader"}, ""),
    ],
)
def test_which_sources_get_a_task(settings, expected):
    project = graph(
        *(node(name, kind="source", alias=name) for name in ("bare", "tested", "hidden")),
        *(node(name, kind="source", alias=name, has_freshness=True) for name in ("timed", "idle")),
        node("t", "source.p.tested", kind="test"),
        node("inline", "source.p.hidden", config={"materialized": "ephemeral"}),
        node("reader", "source.p.bare", "source.p.timed", "inline"),
    )
    sources = [task for task in tasks(project, **settings).values() if task.id.endswith("_source")]
    assert sorted(task.node.name for task in sources) == expected.split()
    assert all((task.node.unique_id in task.nodes) == task.node.has_freshness for task in sources)


def test_an_exposure_gets_a_task_only_with_a_converter(awkward):
    assert "board_pack_exposure" not in tasks(awkward)
    task = tasks(awkward, node_converters={"exposure": print})["board_pack_exposure"]
    assert (task.nodes, task.upstream) == ((), ("customers_v2_model_build",))


def test_a_converted_model_is_not_built_and_its_tests_follow_it(awkward):
    planned = tasks(awkward, node_converters={"model": print})
    assert planned["lines.run"].nodes == ()
    assert planned["lines.test"].upstream == ("lines.run",)
    assert set(planned["lines.test"].nodes) == {
        "unit_test.awkward.lines.lines_keep_amounts",
        "test.awkward.lines_match_orders",
    }


def test_a_function_is_built_before_the_models_that_call_it():
    planned = tasks(graph(node("area", kind="function"), node("m", "function.p.area")))
    assert planned["m_model_build"].upstream == ("area_function_build",)


def test_a_nodes_tasks_are_found_by_name_or_unique_id(awkward):
    plan = build_plan(awkward, RenderConfig(test_behavior="after_each", exclude="feed_count"))
    assert [task.id for task in plan.tasks_for("orders")] == ["orders.run", "orders.test"]
    assert plan.task_for("unique_orders_id").id == "orders.test"
    assert plan.task_for("customers.v2") == plan.task_for("customers_v2")
    assert plan.task_for("model.billing.totals").id == "billing_totals_run"
    for name, message in [("totals", "give the unique id"), ("ordrs", "Did you mean 'orders'")]:
        with pytest.raises(SelectionError, match=message):
            plan.task_for(name)
    with pytest.raises(SelectionError, match="check select and exclude"):
        plan.task_for("model.awkward.feed_count")


def test_a_cycle_is_named():
    with pytest.raises(ManifestError, match=r"model.p.b -> model.p.c -> model.p.b\."):
        tasks(graph(node("a", "b"), node("b", "c"), node("c", "b")))


def test_a_chain_of_twenty_thousand_models_is_planned():
    chain = graph(node("m0"), *(node(f"m{number}", f"m{number - 1}") for number in range(1, 20_000)))
    assert len(tasks(chain, select="+m19999")) == 20_000
    assert tasks(chain, select="m0 m19999")["m19999_model_build"].upstream == ("m0_model_build",)
