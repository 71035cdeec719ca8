"""Times whole DAG runs on a real scheduler, and checks their tables."""

import json
import shutil
import sys
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from cosmos_k8s.backends.local.cache import cache_dir
from cosmos_k8s.image.programs import run
from cosmos_k8s.sandbox.api import ENDED
from cosmos_k8s.sandbox.deployment import Deployment
from cosmos_k8s.sandbox.system import wait_for
from e2e.benchmarks.contenders import DAGS
from e2e.harness.airflow import Airflow
from e2e.harness.dbt import DBT
from e2e.harness.kube import Kube
from e2e.harness.warehouse import Warehouse

COSMOS_PYTHON = Path(__file__).parents[2] / "build/cosmos/bin/python"
# For both. Cosmos's telemetry is off, and nothing here has a route out.
SETTINGS = {
    "cosmos.enable_telemetry": "False",
    "workers.min_heartbeat_interval": "5",
    "scheduler.scheduler_idle_sleep_time": "0.2",
}


@contextmanager
def airflow_for(postgres, side):
    """An Airflow in that side's environment, with an empty warehouse. Only one runs at a time."""
    deployment = Deployment(postgres, f"bench-{side}", COSMOS_PYTHON if side == "cosmos" else Path(sys.executable))
    deployment.remove()
    wait_for(lambda: deployment.name not in postgres.cluster.kubectl("get", "namespaces"), "the old namespace to go")
    if side == "cosmos":
        deployment.server.preload = "cosmos.airflow.dag, cosmos.operators.watcher_kubernetes"
    api = deployment.start("api-server", "scheduler", "dag-processor", settings=SETTINGS)
    if side == "cosmos":  # its pods run as root, and its operator patches them
        kubectl, name = postgres.cluster.kubectl, deployment.name
        kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce-")
        kubectl("create", "rolebinding", "edit", f"-n={name}", "--clusterrole=edit", f"--serviceaccount={name}:airflow")
    try:
        yield Airflow(deployment, api, "bench", None), Warehouse(postgres, api, f"{deployment.name}_wh", "benchmark")
    finally:
        deployment.remove()


def cosmos_image(images, workload, warehouse, *, tuned):
    """It holds the profile, and if tuned a parse cache made with that profile and the flags that Cosmos passes."""
    target = {"type": "postgres", "host": warehouse.host, "port": 5432, "schema": "analytics", "threads": 4}
    target |= {"user": warehouse.name, "password": warehouse.password, "dbname": warehouse.name}
    profiles = cache_dir("bench") / "profiles.yml"
    profiles.write_text(json.dumps({"shop": {"target": "prod", "outputs": {"prod": target}}}))
    files = {"/dbt/profiles.yml": profiles.read_text()}
    if tuned:
        with TemporaryDirectory() as folder:
            project = shutil.copytree(images(workload.files()).project, Path(folder, "project"))
            options = ("--project-dir", project, "--profiles-dir", profiles.parent, "--profile=shop", "--target=prod")
            run(DBT, "parse", *options, env={"DO_NOT_TRACK": "1"})
            files["target/partial_parse.msgpack"] = (project / "target/partial_parse.msgpack").read_bytes()
    return images(workload.files(), files=files, config={"User": "0"}), profiles


def add_dag(airflow, warehouse, images, contender, workload):
    image, profiles = images(workload.files()), None
    if contender.startswith("cosmos"):
        image, profiles = cosmos_image(images, workload, warehouse, tuned=contender != "cosmos_default")
    names = {"IMAGE": image.tag, "MANIFEST": str(image.manifest), "PROFILES": str(profiles), "CONN_ID": warehouse.name}
    if contender == "floor":
        parents = json.loads(image.manifest.read_text())["parent_map"]
        names = {"GRAPH": json.dumps({f"model.shop.{m}": parents[f"model.shop.{m}"] for m in workload.expected()})}
    return airflow.dag(DAGS[contender], **names)


def time_run(dag, warehouse, cluster, contender, workload):
    """CPU and memory are the whole machine's: Airflow, the cluster and Postgres together."""
    # Cosmos's pods would race to make the schema.
    warehouse.sql("drop schema if exists analytics cascade; create schema analytics")
    idle_memory = peak = psutil.virtual_memory().used
    before, dag_run, polls = busy_seconds(), dag.trigger(), 0
    while (polls := polls + 1) % 4 or dag_run.state not in ENDED:
        peak = max(peak, psutil.virtual_memory().used)
        time.sleep(0.25)
    cpu = busy_seconds() - before
    times = dag_run.wait("success").api.call("GET", dag_run.path)
    wall = (datetime.fromisoformat(times["end_date"]) - datetime.fromisoformat(times["start_date"])).total_seconds()

    if contender != "floor":
        sums = {name: warehouse.sql(f"select sum(x) from {name}")[0][0] for name in warehouse.tables()}
        assert sums == {f"analytics.{name}": total for name, total in workload.expected().items()}
    if contender in ("cosmos_tuned", "cosmos_watcher"):
        logs = "".join(file.read_text() for file in (dag.airflow.home / f"logs/dag_id={dag.dag_id}").rglob("*.log"))
        assert "Running with dbt=" in logs and "Unable to do partial parsing" not in logs
    kube = Kube(cluster, dag.airflow.home.name)
    kube.close()
    kube.assert_clean(60)
    return {"wall_s": round(wall, 1), "cpu_s": round(cpu, 1), "memory_mb": round((peak - idle_memory) / 2**20)}


def busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq
