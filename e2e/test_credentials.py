"""Each way of giving dbt its credentials works in a real pod, and gives them away nowhere."""

import base64
import json
import subprocess
import zlib
from contextlib import suppress
from urllib.parse import quote

import pytest
import yaml

from cosmos_k8s.sandbox.postgres import NAMESPACE
from e2e.harness import wait_for

PROJECT = {
    "dbt_project.yml": "{name: shop, profile: shop, models: {+materialized: table}}",
    "models/first.sql": "select current_user::text as who",
}
# "canary" survives JSON, YAML, repr and percent-encoding, so one search finds all of those.
AWKWARD = "canary{{ 1 }}{%{#$$'\"#\\é "
ONE_TASK = """
from airflow.sdk import DAG
from cosmos_k8s import *
with DAG(DAG_ID, schedule=None):
    DbtBuildOperator(
        task_id="build",
        project_config=ProjectConfig(),
        profile_config=ProfileConfig(**PROFILE),
        execution_config=ExecutionConfig(image=IMAGE),
        env=ENV,
    )
"""
PAUSE_BETWEEN_MODELS = """
import os, time
from airflow.sdk import task
from cosmos_k8s import *
dag = DbtDag(
    dag_id=DAG_ID,
    schedule=None,
    project_config=ProjectConfig(manifest_path=MANIFEST),
    profile_config=ProfileConfig(conn_id=CONN_ID, profile_args={"schema": "analytics"}),
    execution_config=ExecutionConfig(image=IMAGE),
)

@task(dag=dag)
def pause():
    while not os.path.exists(SIGNAL):
        time.sleep(0.1)

dag.task_for("first") >> pause() >> dag.task_for("second")
"""


def assert_hidden(secrets, airflow, kube, run):
    places = {"pods": json.dumps(kube.pods()), "events": json.dumps(kube.get("events"))}
    places |= {f"the log of {task}": run.log(task) for task in run.states()}
    tables = "select tablename from pg_tables where schemaname = 'public' and tablename <> 'connection'"
    for (table,) in airflow.sql(tables):  # XCom, rendered fields and the serialized DAG among them
        places[table] = str(airflow.sql(f'select t::text from "{table}" t'))
    assert all(run.dag_id in places[place] for place in ("pods", "serialized_dag"))
    for secret in secrets:
        forms = (secret, quote(secret), base64.b64encode(secret.encode()).decode()[:-4])
        assert [place for place, text in places.items() if any(form in text for form in forms)] == []


@pytest.mark.slow
def test_a_password_rotated_between_tasks_is_used_and_never_shown(airflow, images, new_warehouse, kube, tmp_path):
    warehouse = new_warehouse(AWKWARD)
    image = images(PROJECT, {"models/second.sql": "select * from {{ ref('first') }}"})
    signal = tmp_path / "rotated"
    names = {"IMAGE": image.tag, "MANIFEST": str(image.manifest), "CONN_ID": warehouse.conn_id, "SIGNAL": str(signal)}
    run = airflow.dag(PAUSE_BETWEEN_MODELS, **names).trigger()
    assert run.wait_task("pause", "running", "upstream_failed") == "running"
    warehouse.set_password(AWKWARD + "\n2")
    signal.touch()
    run.wait("success")
    assert warehouse.sql("select who from analytics.second") == [(warehouse.name,)]
    assert_hidden(["canary", AWKWARD], airflow, kube, run)


def test_a_refused_password_is_never_shown(airflow, images, warehouse, kube):
    warehouse.set_connection(password=AWKWARD)
    profile = {"conn_id": warehouse.conn_id, "profile_args": {"schema": "analytics"}}
    run = airflow.dag(ONE_TASK, IMAGE=images(PROJECT).tag, PROFILE=profile, ENV={}).trigger().wait("failed")
    assert "password authentication failed" in run.log("build")
    assert_hidden(["canary", AWKWARD], airflow, kube, run)


@pytest.fixture
def certificates(tmp_path):
    """A self-signed certificate and key for the server, and for the user `robot`."""
    for name in ("server", "robot"):
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.crt"]
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", f"/CN={name}"]
        subprocess.run([*request, *files], check=True, capture_output=True)
    return tmp_path


@pytest.fixture
def strict_postgres(airflow, kube, cluster, certificates):
    """The address of a Postgres that lets nobody in over the network without robot's certificate."""
    script = """
        set -e; cd /data; umask 077
        initdb --no-sync --username=robot --auth-local=trust pg
        cp /tls/server.key /tls/server.crt /tls/robot.crt pg
        printf 'local all all trust\\nhostssl all all all cert\\n' > pg/pg_hba.conf
        exec postgres -D pg -k /data -h '*' --ssl=on --ssl_ca_file=robot.crt --fsync=off
    """
    user = int(cluster.kubectl(f"--namespace={NAMESPACE}", "exec", "postgres-0", "--", "id", "-u", "postgres"))
    container = {
        "name": "postgres",
        "image": cluster.engine.postgres_image,
        "command": ["sh", "-c", script],
        "readinessProbe": {"tcpSocket": {"port": 5432}, "periodSeconds": 1},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "tls", "mountPath": "/tls"}],
    }
    spec = {
        "containers": [container],
        "securityContext": {"runAsNonRoot": True, "runAsUser": user, "seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "data", "emptyDir": {}}, {"name": "tls", "secret": {"secretName": "strict"}}],
    }
    files = {name: (certificates / name).read_text() for name in ("server.key", "server.crt", "robot.crt")}
    common = {"apiVersion": "v1", "metadata": {"name": "strict"}}
    kube.apply(common | {"kind": "Secret", "stringData": files}, common | {"kind": "Pod", "spec": spec})
    kube("wait", "--for=condition=Ready", "pod/strict", "--timeout=120s")
    return kube("get", "pod/strict", "--output=jsonpath={.status.podIP}")


@pytest.mark.slow
def test_a_client_certificate_logs_in(airflow, images, kube, certificates, strict_postgres):
    extra = {  # one in each form that users have them in
        "sslkey": str(certificates / "robot.key"),
        "sslcert": (certificates / "robot.crt").read_text(),
        "sslrootcert": base64.b64encode((certificates / "server.crt").read_bytes()).decode(),
        "sslmode": "verify-ca",
    }
    airflow.set_connection("strict", "postgres", extra, host=strict_postgres, login="robot", schema="postgres")
    image = images(PROJECT, {"models/first.sql": "select client_dn from pg_stat_ssl where pid = pg_backend_pid()"})
    profile = {"conn_id": "strict", "profile_args": {"schema": "analytics"}}
    run = airflow.dag(ONE_TASK, IMAGE=image.tag, PROFILE=profile, ENV={}).trigger().wait("success")
    psql = ["exec", "strict", "--", "psql", "--host=/data", "--username=robot", "--dbname=postgres", "-Atc"]
    assert kube(*psql, "select * from analytics.first").strip() == "/CN=robot"
    assert_hidden((certificates / "robot.key").read_text().splitlines()[2:4], airflow, kube, run)


def profiles_yml(warehouse, **changes):
    target = {"type": "postgres", "host": warehouse.host, "port": 5432, "schema": "analytics"}
    target |= {"user": warehouse.name, "dbname": warehouse.name}
    return yaml.safe_dump({"shop": {"target": "dev", "outputs": {"dev": {}, "prod": target | changes}}})


def test_a_profiles_yml_of_ones_own(airflow, images, warehouse, kube, tmp_path):
    file = tmp_path / "profiles.yml"
    file.write_text(profiles_yml(warehouse, password=warehouse.password, schema="{{ env_var('SCHEMA') }}"))
    profile = {"profiles_yml_filepath": str(file)}
    run = airflow.dag(ONE_TASK, IMAGE=images(PROJECT).tag, PROFILE=profile, ENV={"SCHEMA": "own"}).trigger()
    run.wait("success")
    assert warehouse.sql("select who from own.first") == [(warehouse.name,)]
    assert_hidden([warehouse.password], airflow, kube, run)


@pytest.fixture
def no_secret_rights(kube):
    rules = json.loads(kube("get", "role/airflow", "--output=json"))["rules"]
    fewer = [rule for rule in rules if "secrets" not in rule["resources"]]
    kube("patch", "role/airflow", "--patch", json.dumps({"rules": fewer}))
    rights = kube("auth", "can-i", "--list", f"--as=system:serviceaccount:{kube.namespace}:airflow")
    assert "pods/log" in rights and "secrets" not in rights
    yield
    kube("patch", "role/airflow", "--patch", json.dumps({"rules": rules}))


def unpacked(text):
    with suppress(ValueError, zlib.error):
        return zlib.decompress(base64.b64decode(text)).decode()
    return text


@pytest.mark.parametrize("may_create_secrets", [False, True])
def test_with_an_existing_secret_no_setting_is_in_the_pod_and_no_right_to_secrets_is_needed(
    airflow, images, new_warehouse, kube, request, may_create_secrets
):
    if not may_create_secrets:
        request.getfixturevalue("no_secret_rights")
    warehouse = new_warehouse(AWKWARD)
    files = {
        "profiles.yml": profiles_yml(warehouse, password="{{ env_var('DBT_ENV_SECRET_PASSWORD') }}"),
        "DBT_ENV_SECRET_PASSWORD": AWKWARD,
    }
    kube.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "dbt"}, "stringData": files})
    image = images(PROJECT, {"models/first.sql": "select '{{ var('v', '') }} {{ env_var('E', '') }}' as told"})
    arguments = """profile_config=ProfileConfig(secret_name="dbt"),
        operator_args={"vars": {"v": "Okapi2718"}, "env": {"E": "Tapir3141"}}"""
    run = airflow.dbt_dag(image, warehouse, arguments).trigger().wait("success")
    assert warehouse.sql("select told from analytics.first") == [("Okapi2718 Tapir3141",)]
    shown = str(kube.pods()) + "".join(
        unpacked(it) for pod in kube.pods() for it in pod["metadata"]["annotations"].values()
    )
    assert "Okapi2718" not in shown and "Tapir3141" not in shown
    assert_hidden(["canary", AWKWARD], airflow, kube, run)
    wait_for(lambda: kube.leftovers() == ["secret/dbt"], "everything but the user's Secret to be deleted", 30)


@pytest.fixture
def volume(kube):
    """The node's folder behind the claim `lake`."""
    name = f"lake-{kube.namespace}"
    folder = f"/var/local/{name}"
    kube.on_node("mkdir", "-p", "-m", "777", folder)
    size = {"storage": "100Mi"}
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    disk = shared | {"capacity": size, "hostPath": {"path": folder}}
    claim = shared | {"resources": {"requests": size}, "volumeName": name}
    kube.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": disk},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "lake"}, "spec": claim},
    )
    yield folder
    kube("delete", "pvc/lake", f"pv/{name}", "--wait=false")
    kube.on_node("rm", "-r", folder)


SQUARES = """
def model(dbt, session):
    rows = ", ".join(f"({n * n})" for n in range(1, 5))
    return session.sql(f"select * from (values {rows}) t(square)")
"""
TOTAL = """
{{ config(materialized="external", location="/lake/total.csv") }}
select sum(square) as total from {{ ref("squares") }}
"""


@pytest.mark.slow
def test_a_duckdb_python_model_is_kept_on_a_volume_for_the_next_pod(airflow, images, warehouse, kube, volume):
    models = {"models/squares.py": SQUARES, "models/total.sql": TOTAL}
    image = images(models, target={"type": "duckdb", "path": ":memory:"})
    airflow.set_connection("lake", "duckdb", host="/lake/shop.duckdb")
    mounts = {
        "volumes": [{"name": "lake", "persistentVolumeClaim": {"claimName": "lake"}}],
        "volume_mounts": [{"name": "lake", "mountPath": "/lake"}],
    }
    arguments = 'profile_config=ProfileConfig(conn_id="lake"), operator_args=MOUNTS, max_active_tasks=1'
    airflow.dbt_dag(image, warehouse, arguments, MOUNTS=mounts).trigger().wait("success")
    assert kube.on_node("cat", f"{volume}/total.csv").split() == ["total", "30"]
