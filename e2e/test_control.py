"""What a user can change at run time, and KubernetesPodOperator's own arguments."""

from datetime import date

import pytest

ECHO = """{{ config(materialized='table') }}
select '{{ var("who") }}' as who, '{{ env_var("TONE", "none") }}' as tone,
       {{ flags.FULL_REFRESH or false }} as full_refresh, current_query() as query,
       '{{ invocation_id }} {{ run_started_at }}' as run"""
EVENTS = """{{ config(materialized='incremental', incremental_strategy='microbatch', unique_key='day', batch_size='day',
                      begin='2024-01-01', event_time='day') }}
select {{ "timestamp '%s'" % model.batch.event_time_start.strftime('%Y-%m-%d') if model.batch else 'null' }} as day"""


def test_vars_env_and_interceptors_reach_only_their_own_task(airflow, images, warehouse):
    moved = "{{ config(alias=var('name', 'parent')) }} select 1 as x"
    models = {"a": ECHO, "b": ECHO, "parent": moved, "child": "select * from {{ ref('parent') }}"}
    image = images({f"models/{name}.sql": sql for name, sql in models.items()}, vars={"who": "nobody"})
    before = """
        def intercept(context, operator):
            if operator.task_id.startswith("a_"):
                operator.vars["who"] += "!"
                operator.env["TONE"] = "loud"
            if operator.task_id.startswith("child_"):
                operator.vars["name"] = "elsewhere"
    """
    arguments = """operator_args={
        "vars": {"who": "{{ dag_run.conf['who'] }}"}, "full_refresh": "{{ 1 == 2 }}", "interceptors": [intercept]}"""
    run = airflow.dbt_dag(image, warehouse, arguments, before).trigger({"who": "Zoë"}).wait("failed")

    assert warehouse.sql("select who, tone, full_refresh from analytics.a") == [("Zoë!", "loud", False)]
    assert warehouse.sql("select who, tone, full_refresh from analytics.b") == [("Zoë", "none", False)]
    assert warehouse.sql("select a.run = b.run from analytics.a, analytics.b") == [(True,)]
    [(query,)] = warehouse.sql("select query from analytics.b")
    assert all(name in query for name in (run.dag_id, run.run_id, "b_model_build"))
    failure = run.xcom("child_model_build")["failure"]
    assert failure["kind"] == "mismatch"
    assert "analytics.elsewhere, but for the rest of the run it is" in failure["message"]


@pytest.mark.slow
def test_a_model_has_its_own_connection_and_hooks_can_run_in_every_pod(airflow, images, warehouse, kube):
    airflow.set_connection(
        admin := f"{warehouse.conn_id}_admin",
        "postgres",
        host=warehouse.host,
        login="postgres",
        password=warehouse.postgres.password,
        schema=warehouse.name,
    )
    who = "{{ config(materialized='table') }} select current_user::text as who"
    own = {"cosmos": {"profile_config": {"conn_id": admin}}}
    project = {
        "dbt_project.yml": "{name: shop, profile: shop, on-run-start: 'insert into public.hooks select current_user'}",
        "models/usual.sql": who,
        "models/special.sql": f"{{{{ config(meta={own}) }}}} {who}",
        "tests/checked.sql": "select * from {{ ref('usual') }} where who is null",
    }
    warehouse.sql("create table hooks (who text)")
    arguments = """render_config=RenderConfig(test_behavior="after_each"),
        execution_config=ExecutionConfig(image=IMAGE, allow_model_settings="conn_id", hooks_in_every_pod=True)"""
    run = airflow.dbt_dag(images(project), warehouse, arguments).trigger().wait("success")
    assert run.states().keys() == {"prepare", "usual.run", "usual.test", "special_run", "finish", "done"}
    both = "select * from analytics.usual, analytics.special"
    assert warehouse.postgres.sql(both, database=warehouse.name) == [(warehouse.name, "postgres")]
    assert sorted(warehouse.sql("select who from hooks")) == sorted([("postgres",), *2 * [(warehouse.name,)]])
    kube.assert_clean()


def test_a_backfill_rebuilds_its_own_batches_and_no_others(airflow, images, warehouse):
    image = images({"models/events.sql": EVENTS})
    # The end date keeps the scheduler from adding a run for today.
    dag = airflow.dbt_dag(image, warehouse, 'schedule="0 0 */2 * *", end_date=datetime(2024, 3, 4)')
    [run] = dag.backfill("2024-03-03T00:00:00Z", "2024-03-03T00:00:00Z")
    run.wait("success")
    assert warehouse.sql("select day::date from analytics.events order by 1") == [
        (date(2024, 3, 3),),
        (date(2024, 3, 4),),
    ]


@pytest.mark.slow
def test_images_as_people_build_them_and_the_pod_operators_arguments(airflow, images, warehouse, kube):
    project = {
        "models/a.sql": "select '{{ env_var('FROM_SCRIPT', 'no script') }}' as x",
        "models/b.sql": "select 1 as x",
        "macros/m.sql": "{% macro m() %}{{ log('greeting ' ~ kit.greet(), true) }}{% endmacro %}",
    }
    as_root = images(project, config={"Entrypoint": ["dbt"], "User": "root"})
    script = '#!/bin/sh\nexport FROM_SCRIPT=exported\nexec "$@"\n'
    scripted = images(project, files={"/start.sh": script}, config={"Entrypoint": ["/start.sh"]})
    kit = {"/dbt/kit/dbt_project.yml": "name: kit", "/dbt/kit/macros/g.sql": "{% macro greet() %}hello{% endmacro %}"}
    no_packages = images(project, files=kit | {"packages.yml": "packages: [{local: ../kit}]"})
    source = """
        from airflow.providers.cncf.kubernetes.callbacks import KubernetesPodOperatorCallback
        from airflow.sdk import DAG
        from cosmos_k8s import *

        class Spy(KubernetesPodOperatorCallback):
            @staticmethod
            def on_pod_manifest_created(*, pod_request, **_):
                pod_request.metadata.labels["spied"] = "yes"

            @staticmethod
            def on_pod_cleanup(*, pod, operator, **_):
                operator.log.info("cleaned %s", pod.metadata.name)

        profile = ProfileConfig(conn_id=CONN_ID, profile_args={"schema": "analytics"})
        template = {
            "metadata": {"labels": {"team": "data"}},
            "spec": {"containers": [{"name": "base", "image": AS_ROOT, "env": [{"name": "A", "value": "b"}]}]},
        }
        with DAG(DAG_ID, default_args={"profile_config": profile}):
            DbtRunOperator(task_id="root", select="b", pod_template_dict=template, callbacks=Spy, do_xcom_push=True)
            DbtRunOperator(
                task_id="script", select="a", deferrable=True, poll_interval=0.5,
                execution_config=ExecutionConfig(image=SCRIPTED, entrypoint=["/start.sh"]),
            )
            DbtRunOperationOperator(task_id="deps", macro_name="m", image=NO_PACKAGES, install_deps=True)
    """
    warehouse.sql("create schema analytics")
    tags = {"AS_ROOT": as_root.tag, "SCRIPTED": scripted.tag, "NO_PACKAGES": no_packages.tag}
    run = airflow.dag(source, CONN_ID=warehouse.conn_id, **tags).trigger().wait("success")

    pod = kube.pods(task_id="root", team="data", spied="yes")[-1]
    assert {"name": "A", "value": "b"} in pod["spec"]["containers"][0]["env"]
    assert f"cleaned {pod['metadata']['name']}" in run.log("root")
    assert [result["status"] for result in run.xcom("root", "return_value")["results"]] == ["success"]
    assert warehouse.sql("select x from analytics.a") == [("exported",)]
    assert run.log("script").count("OK created sql view model") == 1
    assert "The trigger gave up" not in run.log("script")
    assert "greeting hello" in run.log("deps")
    kube.assert_clean()
