"""Compares what Elementary, dbt_artifacts and dbt_constraints leave in Postgres after a DAG run and after `dbt build`.

    COSMOS_K8S_TEST_PACKAGES=FOLDER PGHOST=127.0.0.1 PGPORT=5432 PGUSER=... PGPASSWORD=... pytest THIS_FILE -s

FOLDER holds elementary, dbt_artifacts, dbt_constraints and dbt_utils. The databases `packages` and `packages_start` are
dropped and made again. Run it where there is no route out.
"""

import json
import os
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg2
import pytest

from cosmos_k8s.sandbox.serverless import ServerlessRun

PROJECT = """
name: shop
profile: shop
flags: {require_explicit_package_overrides_for_builtin_materializations: false}
on-run-start: set search_path to from_the_hook, public
on-run-end: "{{ dbt_artifacts.upload_results(results) }}"
models: {shop: {+materialized: table}, elementary: {+schema: elementary}, dbt_artifacts: {+schema: artifacts}}
"""
TESTS = """
exposures: [{name: board, type: dashboard, owner: {name: o}, depends_on: ["ref('orders')"]}]
models:
- name: customers
  data_tests: [elementary.schema_changes]
  columns: [{name: id, data_tests: [dbt_constraints.primary_key]}]
- name: orders
  data_tests: [{elementary.volume_anomalies: {arguments: {timestamp_column: at}}}]
  columns:
  - name: customer
    data_tests:
    - dbt_constraints.foreign_key: {arguments: {pk_table_name: "ref('customers')", pk_column_name: id}}
    - unique: {config: {severity: warn}}
"""
FILES = {
    "dbt_project.yml": PROJECT,
    "models/tests.yml": TESTS,
    "seeds/people.csv": "id\n1\n2\n",
    "models/customers.sql": "select id, current_setting('search_path') as search_path from {{ ref('people') }}",
    "models/orders.sql": """select id as customer, (current_date - n)::timestamp as at, 1.5 as price
        from {{ ref('customers') }}, generate_series(1, 3) n""",
}
DAG = """
from cosmos_k8s import *
dag = DbtDag(dag_id="shop", project_config=ProjectConfig(dbt_project_path={project!r}, manifest_path={manifest!r}),
    profile_config=ProfileConfig(profiles_yml_filepath={project!r} + "/profiles.yml", profile_name="shop",
        target_name="prod"),
    render_config=RenderConfig(select=["package:shop"]),
    execution_config=ExecutionConfig(execution_mode="local", dbt_executable_path={dbt!r}, hooks_in_every_pod={every}))
"""
CONSTRAINTS = "select conname, pg_get_constraintdef(oid) from pg_constraint where connamespace = 'shop'::regnamespace"
# What differs between any two runs: times, durations, threads, and ids that are made of them or of the invocation's.
VARYING = re.compile(
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:[\d.]+|\d{10}\.\d+|[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|__tmp_\w+|Thread-\d+"
)
DURATIONS = {"execution_time", "total_node_runtime"}
# How dbt was called: its folders and switches.
HOW_CALLED = {"invocations.invocation_args"}


def sql(database, statement):
    with closing(psycopg2.connect(dbname=database)) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        cursor.execute(statement)
        return cursor.description and cursor.fetchall()


def copy_database(source, name):
    sql("postgres", f"drop database if exists {name}")
    sql("postgres", f"create database {name} template {source}")


def columns():
    """The values of every column of every table."""
    found = {"constraints": sorted(sql("packages", CONSTRAINTS))}
    for schema, table in sql("packages", "select schemaname, tablename from pg_tables where schemaname like 'shop%'"):
        rows = [row for (row,) in sql("packages", f'select to_jsonb(t) from {schema}."{table}" t')]
        found[VARYING.sub("", table)] = len(rows)
        for name in rows[0] if rows else ():
            values = (row[name] is None if name in DURATIONS else row[name] for row in rows)
            found[f"{table}.{name}"] = sorted(VARYING.sub("?", json.dumps(value)) for value in values)
    return found


@pytest.fixture(scope="module")
def plain(tmp_path_factory, dbt_bin):
    """The project, and its tables after `dbt build`."""
    project = tmp_path_factory.mktemp("packages")
    login = {key: os.environ[f"PG{key.upper()}"] for key in ("host", "user", "password")}
    target = login | {"type": "postgres", "port": int(os.environ["PGPORT"]), "dbname": "packages", "schema": "shop"}
    for name, text in (FILES | {"profiles.yml": json.dumps({"shop": {"outputs": {"prod": target}}})}).items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    leftovers = shutil.ignore_patterns("integration_test*", ".*")
    shutil.copytree(Path(os.environ["COSMOS_K8S_TEST_PACKAGES"]), project / "dbt_packages", ignore=leftovers)

    def dbt(*arguments):
        subprocess.run([dbt_bin, *arguments, "--target", "prod", "--profiles-dir", "."], cwd=project, check=True)

    copy_database("template0", "packages")
    dbt("run", "--select", "elementary", "dbt_artifacts.sources")
    copy_database("packages", "packages_start")
    dbt("build", "--select", "package:shop", "--no-partial-parse")
    return project, columns()


@pytest.mark.parametrize("every", [False, True], ids=["default", "hooks_in_every_pod"])
def test_the_packages_tables_are_those_of_dbt_build(plain, dbt_bin, tmp_path, every):
    project, expected = plain
    assert "from_the_hook" not in str(expected["customers.search_path"])
    copy_database("packages_start", "packages")
    (tmp_path / "dags").mkdir()
    manifest = str(project / "target/manifest.json")
    (tmp_path / "dags/shop.py").write_text(
        DAG.format(project=str(project), manifest=manifest, dbt=str(dbt_bin), every=every)
    )
    run = ServerlessRun(tmp_path, "shop", {})
    run.process.wait()
    assert run.state == "success", run.log()[-5000:]
    found = columns()
    print({name: value for name, value in found.items() if "." not in name}, len(found))
    differing = {name for name in {*found, *expected} if found.get(name) != expected.get(name)}
    for name in sorted(differing):
        ours, theirs = (
            set(map(str, each)) if isinstance(each := t.get(name), list) else {each} for t in (found, expected)
        )
        print(name, str(ours - theirs)[:1500], str(theirs - ours)[:1500], sep="\n    ")
    assert differing <= HOW_CALLED
