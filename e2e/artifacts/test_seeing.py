"""One run with a failure and a warning, and each place where a person or a tool can see it."""

import json
import os
import shutil
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from e2e.faults.support import TABLE, project, task
from e2e.harness import wait_for
from e2e.harness.airflow import Airflow
from e2e.harness.warehouse import warehouses

MARKUP = "<img src=x onerror=document.title=1><b id=injected>"
PROPERTIES = {
    "sources": [
        {
            "name": "raw",
            "schema": "public",
            "config": {"loaded_at_field": "at", "freshness": {"warn_after": {"count": 1, "period": "hour"}}},
            "tables": [{"name": "sales"}],
        }
    ],
    "models": [
        {
            "name": "orders",
            "description": MARKUP,
            "config": {"meta": {"cosmos": {"size": "large"}}},
            "columns": [{"name": "id", "data_tests": ["not_null", {"unique": {"config": {"severity": "warn"}}}]}],
        }
    ],
}
FILES = project(
    recent="{{ config(materialized='ephemeral') }} select * from {{ source('raw', 'sales') }}",
    orders=TABLE + "select id from {{ ref('recent') }}",
    broken=TABLE + f"select ('{MARKUP}' || id)::int as x from {{{{ ref('orders') }}}}",
) | {"models/properties.yml": json.dumps(PROPERTIES)}
BEFORE = """
import shutil
from airflow.providers.smtp.notifications.smtp import SmtpNotifier

def keep(project_dir, context, to):
    shutil.copytree(project_dir, f"{to}/{context['ti'].task_id}")

def intercept(context, operator):
    operator.env["TOKEN"] = "Zebra" + "4711"

ARGS = {
    "callback": keep, "callback_args": {"to": KEPT}, "interceptors": [intercept], "email": "owner@example.com",
    "on_failure_callback": SmtpNotifier(to="team@example.com", subject="Failed", html_content="{{ exception }}"),
}
"""
ERROR = "invalid input syntax for type integer"


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("kept")


@pytest.fixture(scope="module")
def run(extras, postgres, images, kept, pytestconfig):
    airflow = Airflow(*extras, "seeing", pytestconfig.getoption("--mode"))
    for new_warehouse in warehouses(postgres, *extras):
        warehouse = new_warehouse()
        warehouse.sql(
            "create table sales as select 7 as id, now() - interval '2 hours' as at from generate_series(1, 3)"
        )
        arguments = "operator_args=ARGS, render_config=RenderConfig(source_rendering_behavior='all')"
        yield airflow.dbt_dag(images(FILES), warehouse, arguments, BEFORE, KEPT=str(kept)).trigger().wait("failed")
    airflow.close()


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        program = os.environ.get("COSMOS_K8S_TEST_BROWSER") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=program).new_page()


def assert_is_the_report(page):
    problems = page.locator("#problems article")
    expect(problems).to_contain_text([ERROR, "unique_orders_id"])
    expect(problems.first).to_contain_text(MARKUP)
    expect(page.locator("#nodes")).to_contain_text(MARKUP)
    expect(page.locator("#injected, img")).to_have_count(0)
    expect(page.locator("#freshness")).to_contain_text("raw.sales")
    expect(page.locator("#resources")).to_contain_text("requested 2048Mi")
    path = ["prepare", "raw_sales_source", task("orders"), task("broken"), "finish"]
    expect(page.locator(".critical > :first-child")).to_have_text(path)
    expect(page.locator(".lane", has_text=task("orders")).locator("i")).to_have_class(
        ["waiting", "start", "sql", "other"]
    )


def test_the_tasks_page_has_the_compiled_sql_even_after_a_failure(run):
    fields = {name: run.task(task(name))["rendered_fields"] for name in ("orders", "broken")}
    assert '"public"."sales"' in fields["orders"]["compiled_sql"]
    assert f"select ('{MARKUP}' || id)::int" in fields["broken"]["compiled_sql"]
    assert "Zebra4711" not in str(fields)


def test_the_callback_gets_the_tasks_artifacts(run, kept):
    (row,) = json.loads((kept / task("broken") / "target/run_results.json").read_text())["results"]
    assert (row["status"], ERROR in row["message"]) == ("error", True)
    assert '"public"."sales"' in (kept / task("orders") / "target/compiled/shop/models/orders.sql").read_text()
    assert "model.shop.orders" in json.loads((kept / task("orders") / "target/manifest.json").read_text())["nodes"]
    assert json.loads((kept / "raw_sales_source/target/sources.json").read_text())["results"][0]["status"] == "warn"


def test_e_mail_and_notifiers_carry_dbts_error(run, mailbox):
    wait_for(lambda: len(mailbox.texts) == 2, "two e-mails", 20)
    assert {to: ERROR in text for to, text in mailbox.texts.items()} == {
        "owner@example.com": True,
        "team@example.com": True,
    }


def test_openlineage_gets_inputs_outputs_and_test_results(run):
    events = [json.loads(line) for line in (run.api.server.home / "events.jsonl").read_text().splitlines()]
    ends = {event["job"]["name"]: event for event in events if event["eventType"] in ("COMPLETE", "FAIL")}
    orders, broken = (ends[f"{run.dag_id}.{task(name)}"] for name in ("orders", "broken"))
    inputs = {each["name"].partition(".")[2]: each for each in orders["inputs"]}
    assert inputs.keys() == {"public.sales", "analytics.orders"}
    checks = inputs["analytics.orders"]["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert {(each["assertion"], each["column"], each["success"]) for each in checks} == {
        ("not_null", "id", True),
        ("unique", "id", False),
    }
    (output,) = orders["outputs"]
    assert (output["namespace"][:11], output["outputFacets"]["outputStatistics"]["rowCount"]) == ("postgres://", 3)
    assert (broken["eventType"], broken["outputs"]) == ("FAIL", [])
    assert [each["name"] for each in broken["inputs"]] == [output["name"]]


def test_the_command_writes_the_report(run, page, tmp_path):
    command = [sys.executable, "-m", "cosmos_k8s.cli", "report", run.dag_id]
    (tmp_path / "report.html").write_bytes(subprocess.check_output(command, env=run.api.server.environment()))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate("document.compatMode") == "CSS1Compat"  # nothing was printed before it
    assert_is_the_report(page)


def test_the_report_is_a_tab_for_those_who_are_signed_in(run, page):
    home = f"http://127.0.0.1:{run.api.server.port}"
    direct = f"{home}/cosmos-k8s/report/{run.dag_id}/{run.run_id}"
    assert httpx.get(direct, trust_env=False).status_code == 401
    assert httpx.get(direct, cookies={"_token": "forged"}, trust_env=False).status_code in (401, 403)
    assert run.api.http.get(direct + "x").status_code == 404

    page.goto(home)
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(run.api.server.password)
    page.locator("button[type=submit]").click()
    page.wait_for_url(lambda url: "/auth/" not in url)
    page.goto(f"{home}/dags/{run.dag_id}/runs/{run.run_id}")
    page.locator("a[href$='plugin/dbt_report']").click()
    assert_is_the_report(page.frame_locator("iframe"))


def test_docs_are_generated_in_a_pod_and_stored(airflow, images, warehouse, page):
    source = """
        from airflow.sdk import DAG
        from cosmos_k8s import *
        with DAG(DAG_ID):
            DbtDocsOperator(
                task_id="docs",
                profile_config=ProfileConfig(conn_id=CONN_ID, profile_args={"schema": "analytics"}),
                execution_config=ExecutionConfig(image=IMAGE),
            )
    """
    warehouse.sql("create table sales (id int, at timestamptz)")
    run = airflow.dag(source, IMAGE=images(FILES).tag, CONN_ID=warehouse.conn_id).trigger().wait("success")
    folder = airflow.home / f"store/v1/dag_id={run.dag_id}/docs=docs"
    catalog = json.loads((folder / "catalog.json").read_text())
    assert list(catalog["sources"]["source.shop.raw.sales"]["columns"]) == ["id", "at"]
    page.goto(f"{(folder / 'index.html').as_uri()}#!/source/source.shop.raw.sales")
    expect(page.get_by_text("timestamp with time zone")).to_be_visible()
