"""An asset event means that the relation which its name stands for was built. e2e/test_assets.py has the scheduler."""

import json
from collections import defaultdict
from types import SimpleNamespace

import pytest
from airflow.sdk import Asset, AssetAlias
from airflow.sdk.execution_time.context import OutletEventAccessors

from cosmos_k8s import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig, dbt_asset, upstream_assets
from cosmos_k8s.airflow.task.assets import emit_assets
from cosmos_k8s.execution.results import NodeResult

ORDERS = "model.awkward.orders"
SHORT = dbt_asset("warehouse", ORDERS).name
ADDRESS = "postgres://db:5432/shop/analytics/orders"


def profile(schema=None, **settings):
    return ProfileConfig(conn_id="warehouse", profile_args={"schema": schema} if schema else {}, **settings)


class Airflow:
    """Keeps each asset's events, as Airflow does once a task is green."""

    def __init__(self, manifest, monkeypatch):
        self.project, self.events, self._monkeypatch = (
            ProjectConfig(manifest_path=manifest),
            defaultdict(list),
            monkeypatch,
        )
        self.connect()

    def connect(self, **extra):
        fields = {"conn_type": "postgres", "host": "db", "login": "dbt", "password": "sesame", "schema": "shop"}
        for name in ("WAREHOUSE", "OTHER"):
            self._monkeypatch.setenv(f"AIRFLOW_CONN_{name}", json.dumps(fields | {"extra": extra}))

    def send(self, name, dag_id=None, **extra):
        self.events[name].append(SimpleNamespace(extra=extra, source_dag_id=dag_id))

    def awaited(self, config):
        assets = upstream_assets(self.project, config, RenderConfig(select="lines_match_orders"))
        return next(asset.name for asset in assets if asset.name.endswith(ORDERS))

    def build(self, dag_id, config, schema, *, conf=None, modes=(), host="db", built=(ORDERS,), **arguments):
        """Return the names that get an event."""
        execution = ExecutionConfig(image="dbt:1", allow_model_settings=["conn_id"])
        dag = DbtDag(
            dag_id, project_config=self.project, profile_config=config, execution_config=execution, **arguments
        )
        task, events, past = dag.task_for("orders"), OutletEventAccessors(), self.events

        class Inlets:
            def __init__(self, inlets=()): ...
            def __getitem__(self, asset):
                return past[asset.name]

        table = {"database": "shop", "schema": schema, "alias": "orders", "rows_affected": 2}
        report = SimpleNamespace(
            results={uid: NodeResult(unique_id=uid, status="success", **table) for uid in built},
            target={"type": "postgres", "host": host},
            modes=modes,
        )
        emit_assets(
            task, {"outlet_events": events, "inlet_events": Inlets(), "dag_run": SimpleNamespace(conf=conf)}, report
        )
        sent = [(outlet.name, events[outlet].extra) for outlet in task.outlets if isinstance(outlet, Asset)]
        for event in events[AssetAlias(f"{dag_id}__orders_model_build")].asset_alias_events:
            sent.append((event.dest_asset_key.name, event.extra))
        for name, extra in sent:
            self.send(name, dag_id, **extra)
        assert len(sent) == len(dict(sent))
        return set(dict(sent))


@pytest.fixture
def airflow(awkward_manifest, monkeypatch):
    return Airflow(awkward_manifest, monkeypatch)


@pytest.fixture(params=["the DAG", "the connection", "both"])
def production(request, airflow):
    """Its profile, by what names its schema."""
    if request.param != "the DAG":
        airflow.connect(schema="analytics")
    return profile(None if request.param == "the connection" else "analytics")


ELSEWHERE = {
    "schema": {"config": profile("pr_42")},
    "database": {"config": ProfileConfig(conn_id="warehouse", profile_args={"schema": "analytics", "dbname": "ci"})},
    "target": {"config": profile("analytics", target_name="ci")},
}


def test_production_announces_every_name_that_its_readers_have(airflow, production):
    names = {SHORT, ADDRESS, airflow.awaited(production)}
    for _ in range(2):
        assert airflow.build("shop", production, "analytics", operator_args={"outlets": [Asset("mine")]}) == {
            *names,
            "mine",
        }
    assert {airflow.events[name][-1].extra["rows_affected"] for name in names} == {2}


@pytest.mark.parametrize("other", ELSEWHERE)
def test_a_dag_that_builds_elsewhere_starts_only_its_own_readers(airflow, production, other):
    theirs = airflow.build("shop", production, "analytics")
    ours = airflow.build("ci", schema="pr_42", **ELSEWHERE[other])
    assert ours == {airflow.awaited(**ELSEWHERE[other]), ADDRESS.replace("analytics", "pr_42")}
    assert ours.isdisjoint(theirs)
    assert airflow.build("shop", production, "analytics") == theirs


@pytest.mark.parametrize("other", ELSEWHERE)
def test_nor_when_it_is_the_first_to_build_a_model(airflow, production, other):
    ours = airflow.build("ci", schema="pr_42", **ELSEWHERE[other])
    assert airflow.awaited(production) not in ours
    assert airflow.awaited(production) in airflow.build("shop", production, "analytics")


@pytest.mark.parametrize(
    "trial",
    [
        {"schema": "pr_42", "conf": {"vars": {"schema": "pr_42"}}},
        {"schema": "analytics", "modes": ["defer"]},
        {"schema": "analytics", "modes": ["empty"]},
        {"schema": "analytics", "modes": ["sample"]},
        {"schema": "analytics", "built": ["test.awkward.lines_match_orders"]},
    ],
)
def test_a_trial_build_announces_no_name(airflow, production, trial):
    for _ in ("before production has run", "and after"):
        sent = airflow.build("shop", production, **trial)
        has_rows = "conf" in trial or trial.get("modes") == ["defer"]
        assert sent == ({ADDRESS.replace("analytics", trial["schema"])} if has_rows else set())
        assert SHORT in airflow.build("shop", production, "analytics")


def test_vars_that_leave_the_table_in_its_place_announce_it(airflow, production):
    names = airflow.build("shop", production, "analytics")
    assert airflow.build("shop", production, "analytics", conf={"vars": {"day": 1}}) == names


def test_a_dag_that_is_always_given_vars_takes_its_names_at_its_second_build(airflow, production):
    sent = [airflow.build("shop", production, "analytics", conf={"vars": {"day": day}}) for day in (1, 2)]
    assert sent == [{ADDRESS}, {ADDRESS, SHORT, airflow.awaited(production)}]


@pytest.mark.parametrize("where", [{"schema": "pr_42"}, {"schema": "analytics", "host": "replica"}])
def test_a_name_keeps_to_its_relation_whatever_moved_another_dags(airflow, production, where):
    names = airflow.build("shop", production, "analytics")
    assert airflow.build("ci", production, **where).isdisjoint(names)


def test_a_name_moves_with_its_dags_table_and_with_a_table_that_changes_dags(airflow, production):
    names = {SHORT, airflow.awaited(production)}
    for dag_id, schema in (("shop", "analytics"), ("shop", "marts"), ("renamed", "marts"), ("renamed", "gold")):
        assert names <= airflow.build(dag_id, production, schema, conf={"select": "", "vars": {}})


def test_building_productions_table_once_gives_no_right_to_move_its_name(airflow, production):
    airflow.build("shop", production, "analytics")
    assert SHORT in airflow.build("ci", profile("pr_42"), "analytics")
    assert SHORT not in airflow.build("ci", profile("pr_42"), "pr_42")


def test_a_dag_that_overrides_its_connections_schema_keeps_a_name_that_it_had_or_is_given(airflow):
    airflow.connect(schema="public")
    assert SHORT not in airflow.build("shop", profile("analytics"), "analytics")
    airflow.send(SHORT, "shop", unique_id=ORDERS)  # as release 0.2 did
    assert SHORT in airflow.build("shop", profile("analytics"), "analytics")
    airflow.send(SHORT, relation="shop.gold.orders")
    assert SHORT not in airflow.build("shop", profile("analytics"), "analytics")
    assert SHORT in airflow.build("gold", profile("gold"), "gold")


def test_a_model_with_its_own_connection_is_announced_under_that(airflow, tmp_path):
    with open(airflow.project.manifest_path) as file:  # noqa: PTH123
        manifest = json.load(file)
    node = manifest["nodes"][ORDERS]
    node["meta"] = node["config"]["meta"] = {"cosmos": {"profile_config": {"conn_id": "other"}}}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    airflow.project = ProjectConfig(manifest_path=tmp_path / "manifest.json")
    names = {ADDRESS, dbt_asset("other", ORDERS).name, airflow.awaited(profile("analytics"))}
    assert airflow.build("shop", profile("analytics"), "analytics") == names
