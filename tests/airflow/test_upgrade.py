"""What 0.2.0 left opens whole. The files in tests/fixtures/released were written by that release."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from cosmos_k8s.airflow.task.host import AirflowHost
from cosmos_k8s.airflow.task.prepared import Prepared
from cosmos_k8s.execution import retry
from cosmos_k8s.execution.backend import JobEnd
from cosmos_k8s.execution.results import NodeResult, read_report
from cosmos_k8s.execution.summary import compact, summarize
from cosmos_k8s.execution.verdict import judge
from cosmos_k8s.protocol.requests import BuildNodes
from tests.execution.test_retries import SPEC

RELEASED = Path(__file__).parents[1] / "fixtures/released"
STORED = json.loads((RELEASED / "stored.json").read_text())


@pytest.fixture(params=["task state store", "Variable, from before Airflow 3.3"])
def load(request, monkeypatch):
    def load(name):
        store = {"cosmos_k8s": STORED[name]} if request.param == "task state store" else {}
        monkeypatch.setenv(f"AIRFLOW_VAR_{STORED['variable'].upper()}", "null" if store else json.dumps(STORED[name]))
        task = SimpleNamespace(retries=1, on_success_callback=[], on_failure_callback=[], on_skipped_callback=[])
        ids = {"dag_id": "shop", "run_id": "one", "task_id": "orders", "map_index": -1}
        run = SimpleNamespace(run_after="2024-01-31 00:00:00+00:00", clear_number=0)
        ti = SimpleNamespace(**ids, task=task, try_number=2, max_tries=1)
        state = AirflowHost({"ti": ti, "dag_run": run, "task_state_store": store}, None).load()
        assert msgspec.to_builtins(state).items() >= STORED[name].items()
        return state

    return load


@pytest.mark.parametrize("name", ["in_a_pod", "in_a_warm_pod"])
def test_a_job_that_was_running_is_adopted_and_if_it_is_lost_does_not_append_again(load, name):
    state = load(name)
    assert retry.decide(state, SPEC).job.pod == STORED[name]["sent"]["pod"]
    assert retry.ended(state, SPEC, JobEnd(None)).state.in_doubt == sorted(SPEC.unsafe)


def test_a_model_that_was_built_is_left_out_of_the_retry(load):
    spec = replace(SPEC, request=BuildNodes(nodes=["model.shop.tested", "test.shop.held"]))
    assert retry.decide(load("stopped_in_its_test"), spec).spec.request.done == ["model.shop.tested"]


def test_an_adopted_pods_journal_gives_the_same_xcom():
    report, stored = read_report((RELEASED / "build.journal").read_bytes()), STORED["dbt_results"]
    failure = judge(BuildNodes(nodes=list(report.results)), report)
    assert summarize(report, failure, {}, shared=False).items() <= stored.items()
    assert compact(msgspec.convert(stored["results"], list[NodeResult])) == stored["results"]
    assert report.writing == {"model.shop.a"}


def test_a_run_that_is_under_way_keeps_what_prepare_found():
    assert read_report((RELEASED / "prepare.journal").read_bytes()).resolved.relations.keys() == {"model.shop.a"}
    prepared = msgspec.convert(STORED["dbt_run"], Prepared)
    assert (prepared.image, prepared.own_images, prepared.plan) == (STORED["dbt_run"]["image"], None, None)
