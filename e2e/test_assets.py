"""One DAG's tables start other DAGs."""

from e2e.harness import wait_for

PROJECT = {
    "models/orders.sql": "{{ config(materialized='table') }} select generate_series(1, 3) as id",
    "models/broken.sql": "select no_such_column",
    "models/total.sql": "select count(*) as n from {{ ref('orders') }}",
}
# A DAG as written for Cosmos, scheduled on the table's address.
BY_ADDRESS = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset

with DAG(DAG_ID, schedule=[Asset(URI)], is_paused_upon_creation=False):
    EmptyOperator(task_id="read")
"""
SECOND_HALF = """
project, profile = ProjectConfig(manifest_path=MANIFEST), ProfileConfig(conn_id=CONN_ID)
render = RenderConfig(select="total")
"""


def test_a_built_model_starts_the_dags_that_read_it(airflow, images, warehouse):
    image = images(PROJECT)
    uri = f"postgres://{warehouse.host}:5432/{warehouse.name}/analytics/orders"
    by_address = airflow.dag(BY_ADDRESS, URI=uri)
    arguments = (
        "render_config=render, schedule=upstream_assets(project, profile, render), is_paused_upon_creation=False"
    )
    second = airflow.dbt_dag(image, warehouse, arguments, before=SECOND_HALF)
    first = airflow.dbt_dag(image, warehouse, 'render_config=RenderConfig(exclude="total")')
    first.trigger().wait("failed")

    events = first.asset_events()
    names = [f"{warehouse.conn_id}/{place}model.shop.orders" for place in ("", "schema=analytics/")]
    assert sorted(event["name"] for event in events) == sorted([uri, *names])
    for event in events:
        assert event["extra"]["rows_affected"] == 3
        assert event["extra"]["execution_time"] > 0
    for reader in (second, by_address):
        [run] = wait_for(reader.runs, f"a run of {reader.dag_id}")
        assert run.wait("success").run_id.startswith("asset_triggered")
    assert warehouse.sql("select n from analytics.total") == [(3,)]


READER = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG
from cosmos_k8s import *

project = ProjectConfig(manifest_path=MANIFEST)
profile = ProfileConfig(conn_id=CONN_ID, profile_args={"schema": "analytics"})
assets = [*upstream_assets(project, profile, RenderConfig(select="total")), dbt_asset(CONN_ID, "model.shop.orders")]
with DAG(DAG_ID, schedule=assets, is_paused_upon_creation=False):
    EmptyOperator(task_id="read")
"""


def test_only_a_build_of_productions_table_starts_its_readers(airflow, images, warehouse, tmp_path):
    files = {
        "models/orders.sql": "{{ config(materialized='table', alias=var('alias', 'orders')) }} select 1 as id",
        "models/total.sql": PROJECT["models/total.sql"],
    }
    image, changed = images(files), images(files, {"models/orders.sql": files["models/orders.sql"] + " where true"})
    reader = airflow.dag(READER, MANIFEST=str(image.manifest), CONN_ID=warehouse.conn_id)

    def dag(image, schema, more="", **render):
        arguments = f"""
            render_config=RenderConfig(select="orders", **{render}),
            profile_config=ProfileConfig(conn_id=CONN_ID, profile_args={{"schema": "{schema}"}}),
            execution_config=ExecutionConfig(image=IMAGE, artifact_store="{tmp_path}"), {more}"""
        return airflow.dbt_dag(image, warehouse, arguments)

    def announced(run):
        events = airflow.dags[run.wait("success").dag_id].asset_events()
        return {
            event["name"].split("/", 3 if ":" in event["name"] else 1)[-1]
            for event in events
            if event["source_run_id"] == run.run_id
        }

    production = dag(image, "analytics")
    names = {f"{warehouse.name}/analytics/orders", "model.shop.orders", "schema=analytics/model.shop.orders"}
    assert announced(production.trigger()) == names
    wait_for(reader.runs, "the reader's run")

    branch = dag(changed, "pr_42", state_select=["state:modified+"], state_from=production.dag_id).trigger()
    staging = dag(image, "staging").trigger()
    trial = production.trigger({"vars": {"alias": "trial"}})
    assert announced(branch) == {f"{warehouse.name}/pr_42/orders"}
    assert announced(staging) == {f"{warehouse.name}/staging/orders", "schema=staging/model.shop.orders"}
    assert announced(trial) == {f"{warehouse.name}/analytics/trial"}
    assert announced(dag(image, "analytics", 'operator_args={"env": {"DBT_EMPTY": "true"}}').trigger()) == set()
    assert len(reader.runs()) == 1
