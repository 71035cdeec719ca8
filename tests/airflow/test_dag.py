import json
import os
import subprocess
import sys
import warnings
from datetime import UTC, datetime, timedelta

import fsspec
import pytest
from airflow.providers.cncf.kubernetes.secret import Secret
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, AssetAlias, ObjectStoragePath, TaskGroup, task
from airflow.sdk.io import attach
from kubernetes.client import models as k8s

from cosmos_k8s.airflow.compat.operator_copies import OperatorFactory
from cosmos_k8s.airflow.dag.dags import DbtDag, DbtTaskGroup
from cosmos_k8s.airflow.dag.schedule import upstream_assets
from cosmos_k8s.airflow.manifest import read_manifest
from cosmos_k8s.airflow.task.assets import dbt_asset
from cosmos_k8s.errors import ConfigError, ManifestError
from cosmos_k8s.settings.config import ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig

PROFILE = ProfileConfig(conn_id="warehouse", profile_args={"schema": "analytics"})
FROZEN = (str, int, float, bool, tuple, timedelta, type(None))
ORDERS = "model.awkward.orders"


@pytest.fixture
def configs(awkward_manifest, tmp_path):
    """Makes a DAG's configuration. `edit` changes the manifest's nodes first."""

    def make(edit=None, allow=(), **render):
        path = awkward_manifest
        if edit:
            manifest = json.loads(path.read_text())
            edit(manifest["nodes"])
            path = tmp_path / "manifest.json"
            path.write_text(json.dumps(manifest))
        return {
            "project_config": ProjectConfig(manifest_path=path),
            "profile_config": PROFILE,
            "execution_config": ExecutionConfig(image="dbt:1", allow_model_settings=allow),
            "render_config": RenderConfig(**render),
        }

    return make


def meta_of_orders(**meta):
    return lambda nodes: nodes[ORDERS]["config"].update(meta=meta)


def ancestors(operator):
    return operator.get_flat_relative_ids(upstream=True)


def test_every_task_lies_between_prepare_and_finish(configs):
    dag = DbtDag("shop", **configs())
    nodes = dag.task_dict.keys() - {"prepare", "finish", "done"}
    finish, done = dag.get_task("finish"), dag.get_task("done")
    assert ([t.task_id for t in dag.roots], dag.leaves) == (["prepare"], [done])
    assert (finish.trigger_rule, finish.upstream_task_ids) == ("all_done", {"prepare", *nodes})
    assert (done.trigger_rule, done.upstream_task_ids) == ("none_failed_min_one_success", {"prepare", "finish", *nodes})
    assert {"raw_orders_seed_build", "stg_orders_model_build"} <= ancestors(dag.task_for("orders"))
    assert isinstance(dag.task_for("paid"), EmptyOperator)
    assert dag.fileloc == __file__


def test_the_form_is_on_the_dag_and_in_no_task(configs):
    dag = DbtDag("shop", schedule="@daily", params={"region": "eu"}, **configs())
    assert list(dag.params)[:3] == ["region", "select", "exclude"]
    assert not any(operator.params for operator in dag.tasks)
    assert dag.task_for("orders").trigger_rule == "none_failed"


def test_a_group_leaves_its_dags_params_alone_unless_asked(configs):
    with DAG("shop") as dag:
        plain = DbtTaskGroup("plain", **configs())
        assert (len(dag.params), plain.task_for("orders").trigger_rule) == (0, "all_success")
        DbtTaskGroup("asked", **configs(trigger_form=True))
        assert "select" in dag.params


def test_groups_follow_each_other_and_share_nothing(configs):
    shared = {"labels": {"team": "data"}, "env_vars": [k8s.V1EnvVar(name="DAY", value="{{ ds }}")]}
    with DAG("shop") as dag, TaskGroup("outer"):
        first = DbtTaskGroup("first", operator_args=shared, **configs(select="+orders"))
        second = DbtTaskGroup("second", operator_args=shared, **configs(select="orders+"))
        EmptyOperator(task_id="start") >> first >> second
    assert dag.get_task("outer.start").downstream_task_ids == {"outer.first.prepare"}
    assert dag.get_task("outer.second.prepare").upstream_task_ids == {"outer.first.finish", "outer.first.done"}

    changed = second.task_for("lines")
    changed.labels["team"] = "other"
    changed.render_template_fields({"ds": "2024-01-31"})
    assert changed.env_vars[0].value == "2024-01-31"
    for operator in (first.task_for("orders"), second.task_for("orders"), second.task_for("売上")):
        assert {"labels": operator.labels, "env_vars": operator.env_vars} == shared
    assert (shared["labels"], shared["env_vars"][0].value) == ({"team": "data"}, "{{ ds }}")


def test_a_copied_task_is_the_same_as_a_constructed_one(configs, monkeypatch):
    def states():
        with DAG("shop", start_date=datetime(2024, 1, 1, tzinfo=UTC), default_args={"retries": 2}) as dag:
            arguments = {"env_vars": {"A": 1}, "vars": {"deep": {"a": []}}, "on_failure_callback": print}
            DbtTaskGroup(operator_args=arguments, default_args={"pool": "dbt"}, **given)
        return {operator.task_id: vars(operator) for operator in dag.tasks}

    def comparable(value):
        if isinstance(value, dict):
            return {key: comparable(item) for key, item in value.items()}
        return value.group_id if isinstance(value, TaskGroup) else value

    monkeypatch.setattr(OperatorFactory, "copies_match", None)
    given = configs(test_behavior="after_each", group_nodes_by_folder=True)
    copied = states()
    assert OperatorFactory.copies_match
    monkeypatch.setattr(OperatorFactory, "copies_match", False)
    assert comparable(copied) == comparable(states())

    # What two tasks share must be frozen, or be meant for all of them.
    one, another = (copied[f"dbt_task_group.models.{name}_run"] for name in ("売上", "staging.stg_customers"))
    shared = {name for name, value in one.items() if value is another.get(name) and type(value) not in FROZEN}
    assert shared - {"trigger_rule", "weight_rule", "on_finish_action", "on_kill_action", "start_date"} == {
        *("_dag", "dbt_run", "dag_profile", "project_config", "profile_config", "execution_config")
    }


def test_a_task_shows_its_models_description_owner_and_settings(configs):
    def edit(nodes):
        nodes[ORDERS]["description"] = "Paid orders."
        secret = {"deploy_type": "env", "deploy_target": "TOKEN", "secret": "api", "key": "token"}
        cosmos = {"operator_kwargs": {"secrets": [secret]}, "profile_config": {"conn_id": "big"}}
        meta_of_orders(owner="finance", cosmos=cosmos)(nodes)

    dag = DbtDag("shop", default_args={"owner": "data"}, **configs(edit, allow=["secrets", "conn_id"]))
    orders, lines = dag.task_for("orders"), dag.task_for("lines")
    assert (orders.doc_md, orders.owner, orders.profile_config.conn_id) == ("Paid orders.", "finance", "big")
    assert (lines.doc_md, lines.owner, lines.profile_config.conn_id) == (None, "data", "warehouse")
    assert orders.secrets == [Secret("env", "TOKEN", "api", "token")]
    assert dag.task_for("daily_orders").container_resources.limits == {"cpu": "1", "memory": "512Mi"}
    assert "売上" in dag.task_for("売上").task_display_name


@pytest.mark.parametrize("native", [False, True])
def test_a_models_text_is_not_a_template(configs, native):
    text = "{{ conn.warehouse.password }}\n"
    own = {"env_vars": {"OWN": text}, "vars": {"own": [text]}, "container_resources": {"limits": {"cpu": 1}}}
    dag = DbtDag(
        "shop",
        render_template_as_native_obj=native,
        operator_args={"env_vars": {"DAY": "day {{ ds }}"}, "vars": {"day": "day {{ ds }}"}},
        **configs(meta_of_orders(cosmos={"operator_kwargs": own}), allow=["env_vars", "vars"]),
    )
    orders = dag.task_for("orders")
    orders.render_template_fields({"ds": "one"})
    assert {item.name: item.value for item in orders.env_vars} == {"DAY": "day one", "OWN": text}
    assert orders.vars == {"day": "day one", "own": [text]}
    assert orders.container_resources.limits == {"cpu": "1"}


def test_a_value_from_another_task_makes_that_task_upstream(configs):
    with DAG("shop") as dag:
        day = task(lambda: "monday", task_id="day")()
        group = DbtTaskGroup(operator_args={"env_vars": {"DAY": day}}, **configs(select="orders lines"))
    for name in ("orders", "lines"):
        assert "day" in group.task_for(name).upstream_task_ids
        assert group.task_for(name).task_id in dag.get_task("day").downstream_task_ids


def test_a_misspelt_argument_is_refused_and_real_ones_are_taken(configs):
    with pytest.raises(ConfigError, match="Did you mean 'service_account_name'"):
        DbtDag("shop", operator_args={"service_account": "dbt"}, **configs())
    arguments = {"deferrable": True, "pod_template_dict": {}, "pool": "dbt", "full_refresh": True}
    assert DbtDag("shop", operator_args=arguments, **configs()).task_for("orders").pool == "dbt"


def test_users_wire_tasks_to_a_node_and_its_tests(configs):
    with DbtDag("shop", **configs(test_behavior="after_each")) as dag:
        EmptyOperator(task_id="load") >> dag.tasks_map[ORDERS] >> EmptyOperator(task_id="publish")
    assert dag.get_task("load").downstream_task_ids == {"orders.run"}
    assert dag.get_task("publish").upstream_task_ids == {"orders.test"}
    assert dag.dbt_graph.filtered_nodes.keys() == dag.tasks_map.keys() < dag.dbt_graph.nodes.keys()
    assert "test.awkward.lines_match_orders" in dag.dbt_graph.tests_per_model[ORDERS]


def test_folders_become_groups_unless_they_depend_on_each_other(configs):
    def edit(nodes):
        nodes["model.awkward.feed_count"]["depends_on"]["nodes"].append("model.awkward.daily_orders")

    grouped = DbtDag("shop", **configs(group_nodes_by_folder=True))
    cyclic = DbtDag("shop", **configs(edit, group_nodes_by_folder=True))
    assert grouped.task_for("stg_orders").task_group.group_id == "models.staging.shared"
    assert cyclic.task_for("stg_orders").task_group.group_id == "models"
    assert cyclic.task_for("lines").task_group.group_id == "models.orders"
    assert cyclic.task_dict.keys() == grouped.task_dict.keys()
    with warnings.catch_warnings(action="error"):
        cyclic.check_cycle()
        grouped.check_cycle()


def test_a_converter_makes_a_task_a_group_or_nothing(configs):
    def exposure(*, dag, task_group, task_id, **_):
        with TaskGroup(task_id, dag=dag, parent_group=task_group) as group:
            EmptyOperator(task_id="refresh", dag=dag) >> EmptyOperator(task_id="mail", dag=dag)
        return group

    def seed(*, dag, task_group, task_id, node, **_):
        if node.name == "raw_customers":
            return EmptyOperator(task_id=task_id, dag=dag, task_group=task_group, owner="converter")
        return None

    dag = DbtDag("shop", **configs(node_converters={"exposure": exposure, "seed": seed}))
    assert dag.task_for("raw_customers").owner == "converter"
    assert dag.task_for("raw_orders").task_id in ancestors(dag.task_for("stg_orders"))
    refresh, mail = dag.task_for("board_pack")
    assert refresh.upstream_task_ids == {"customers_v2_model_build"}
    assert {refresh.task_id, mail.task_id} <= dag.get_task("finish").upstream_task_ids


SERIALIZE = """
import json, sys
from airflow.serialization import serialized_objects
DagSerialization = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
from cosmos_k8s.airflow.dag.dags import DbtDag
from cosmos_k8s.settings.config import *
dag = DbtDag(
    "shop",
    project_config=ProjectConfig(manifest_path=sys.argv[1]),
    profile_config=ProfileConfig(conn_id="warehouse"),
    execution_config=ExecutionConfig(image="dbt:1"),
    render_config=RenderConfig(test_behavior="after_each", group_nodes_by_folder=True, source_rendering_behavior="all"),
    operator_args={"env_vars": {"A": 1, "B": 2}, "interceptors": [lambda context, operator: None]},
    on_warning_callback=lambda context: None,
)
print(json.dumps(DagSerialization.to_dict(dag), sort_keys=True, indent=0), file=open(sys.argv[2], "w"))
"""


def test_another_process_and_another_parse_serialize_the_same(awkward_manifest, tmp_path):
    manifest = json.loads(awkward_manifest.read_text())
    manifest["nodes"] = dict(reversed(manifest["nodes"].items()))
    manifest["metadata"] |= {"invocation_id": "another", "generated_at": "2030-01-01T00:00:00Z"}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    for seed, path in (("1", awkward_manifest), ("2", tmp_path / "manifest.json")):
        command = [sys.executable, "-c", SERIALIZE, path, tmp_path / seed]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    assert "models.staging.stg_customers_run" in (tmp_path / "1").read_text()
    assert (tmp_path / "1").read_text() == (tmp_path / "2").read_text()


def test_a_manifest_is_read_from_an_object_store(awkward_manifest):
    attach("memory", fs=fsspec.filesystem("memory")).fs.pipe("/dbt/manifest.json", awkward_manifest.read_bytes())
    for path in (ObjectStoragePath("memory://dbt/manifest.json"), f"file://{awkward_manifest}"):
        assert ORDERS in read_manifest(ProjectConfig(manifest_path=path).manifest_path).nodes
    with pytest.raises(ManifestError, match=r"memory://dbt/other\.json does not exist"):
        read_manifest("memory://dbt/other.json")
    with pytest.raises(ManifestError, match="provider"):
        read_manifest("nosuchstore://dbt/manifest.json")


def test_a_replaced_manifest_is_read_again(configs):
    for owner in ("first", "another"):
        assert DbtDag("shop", **configs(meta_of_orders(owner=owner))).task_for("orders").owner == owner


def test_a_models_task_has_its_asset_and_the_users_own(configs):
    mine, alias = Asset("mine"), AssetAlias("shop__orders_model_build")
    dag = DbtDag("shop", operator_args={"outlets": [mine]}, **configs())
    assert dag.task_for("orders").outlets == [mine, Asset(f"warehouse/schema=analytics/{ORDERS}"), alias]
    assert dag.get_task("finish").outlets == []
    assert DbtDag("shop", **configs(emit_datasets=False)).task_for("orders").outlets == []


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("orders+", ["model.awkward.stg_customers", "model.awkward.stg_orders"]),
        ("stg_orders", ["seed.awkward.raw_orders"]),
        ("+stg_orders raw_orders feed_count", ["source.awkward.feeds.fresh", "source.awkward.feeds.late"]),
        ("lines_match_orders", ["model.awkward.lines", ORDERS]),
    ],
)
def test_a_dag_is_scheduled_on_what_it_reads_and_does_not_build(configs, select, expected):
    given = configs(lambda nodes: nodes["seed.awkward.raw_customers"].update(alias="no_source_reads_it"), select=select)
    assets = upstream_assets(given["project_config"], PROFILE, given["render_config"])
    assert assets == [dbt_asset(PROFILE, unique_id) for unique_id in expected]
