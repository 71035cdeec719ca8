"""Fifty models, half of which append, while pods are deleted, task processes killed and the API server paused.

The seed fixes the project and the order of the blows. Which task each one meets depends on timing.
"""

import json
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import pytest

from cosmos_k8s.image.programs import ProgramError
from cosmos_k8s.sandbox.api import ENDED
from e2e.faults.support import make_dag, task
from e2e.harness.control_plane import ApiServer

pytestmark = pytest.mark.slow

SEEDS = range(*map(int, os.environ.get("COSMOS_K8S_CHAOS_SEEDS", "0-10").split("-")))
LAYERS, WIDTH = 5, 10
# A lock lasts as long as its writer's transaction, and a sequence is not rolled back with the one that finds it taken.
SENTRY = """
select case when not pg_try_advisory_xact_lock(hashtext('{{ this.name }}')) then nextval('public.clashes') end,
pg_sleep({{ env_var('NAP', '0.7') }})
"""


def generate(choose):
    """Each model has one row for each build, which sums its parents' rows. A doubled row shows all the way down."""
    files = {"dbt_project.yml": json.dumps({"name": "shop", "profile": "shop", "models": {"+pre-hook": SENTRY}})}
    for layer in range(LAYERS):
        for n in range(WIDTH):
            parents = choose.sample(range(WIDTH), 2) if layer else ()
            total = "".join(f" + (select sum(x) from {{{{ ref('m{layer - 1}_{p}') }}}})" for p in parents)
            kind = "incremental" if n % 2 else "table"
            files[f"models/m{layer}_{n}.sql"] = f"{{{{ config(materialized='{kind}') }}}} select ({n}{total})::int as x"
            files[f"tests/t{layer}_{n}.sql"] = f"select * from {{{{ ref('m{layer}_{n}') }}}} where x is null"
    return files


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_ends_right_or_red_with_a_true_reason(
    airflow, images, cluster, warehouse, new_warehouse, kube, seed, record_property
):
    choose, plain = random.Random(seed), new_warehouse()
    image = images(generate(random.Random(seed % 2)))
    for database in (warehouse, plain):
        database.sql("create sequence public.clashes")
    run = make_dag(airflow, image, warehouse, retries=8).trigger()
    plain.dbt(image, "build", env={"NAP": "0"})

    def delete_pod():
        pods = [pod for pod in kube.get("pods") if pod["status"]["phase"] in ("Pending", "Running")]
        if pods:
            kube("delete", "pod", choose.choice(pods)["metadata"]["name"], "--wait=false", "--ignore-not-found")
        return pods

    def kill_task():
        pids = [each["pid"] for each in run.tasks().values() if each["state"] == "running" and each["pid"]]
        if pids:
            os.kill(choose.choice(pids), choose.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        return pids

    def pause_api():
        with ApiServer(cluster).paused():
            time.sleep(choose.uniform(1, 6))
        return True

    blows, deadline = Counter(), time.monotonic() + 900
    while run.state not in ENDED and time.monotonic() < deadline:
        time.sleep(choose.uniform(2, 6))
        blow = choose.choices([delete_pod, kill_task, pause_api], [4, 4, 1])[0]
        with suppress(ProcessLookupError, ProgramError):
            blows[blow.__name__] += bool(blow())
    run.wait(timeout=60)

    tasks, built, expected = run.tasks(), warehouse.tables(), plain.tables()
    red = {name: run.xcom(name)["failure"] for name, each in tasks.items() if each["state"] == "failed"}
    retries = sum(max(each["try_number"] - 1, 0) for each in tasks.values())
    green = [name for name in expected if tasks[task(name.removeprefix("analytics."))]["state"] == "success"]
    summary = f"{run.state}, {len(green)} models green, {retries} retries, {dict(blows)}, {red}"
    record_property("chaos", summary)
    print(f"\nseed {seed}: {summary}")

    assert retries or red, "no blow landed"
    assert {name: built.get(name) for name in green} == {name: expected[name] for name in green}
    # The only true reason: an appending model was cut off where it may have committed. It still did so at most once.
    for name, failure in red.items():
        model = name.removesuffix("_model_build")
        assert int(model[-1]) % 2 and "may already have written rows" in failure["message"], failure
        assert built.get(f"analytics.{model}") in (None, expected[f"analytics.{model}"])
    assert (run.state == "success") == (not red)
    assert red or built == expected
    assert warehouse.sql("select is_called from public.clashes") == [(False,)], "two writers met"
    assert warehouse.postgres.sql("select query from pg_stat_activity where usename = %s", warehouse.name) == []
    kube.assert_clean(60)
