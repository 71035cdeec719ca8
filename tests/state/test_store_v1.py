"""Version 1 of the artifact store, as this release writes it. Later releases must still read these files."""

import json
from pathlib import Path

import pytest

from cosmos_k8s.airflow.task.store import Store
from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.state.history import History
from cosmos_k8s.state.paths import STARTED, Places

RUN = "v1/dag_id=shop/group=marts/run_id=manual__2024-01-31T00:00:00+00:00"
BASIS = {
    "invocation_id": "one",
    "dbt_version": "1.11.17",
    "manifest_sha256": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
    "state_select": ["state:modified+"],
    "address": {"type": "postgres", "host": "db"},
    "relations": {"model.shop.old": "shop.analytics.old"},
    "up_to_date": ["model.shop.old"],
    "freshness": [],
    "touches": ["seen"],
}
ROWS = [{"unique_id": f"model.shop.{status}", "status": status} for status in ("success", "error", "skipped")]
FILES = {
    "v1/dag_id=shop/group=marts/started.json": {"run_id": "manual__2024-01-31T00:00:00+00:00"},
    "v1/dag_id=shop/group=marts/touched/a.json": {"id": "seen", "nodes": ["model.shop.old"]},
    f"{RUN}/state.json": BASIS,
    f"{RUN}/manifest.json": {},
    f"{RUN}/run_results.json": {"metadata": {"invocation_id": "one"}, "results": ROWS},
}


def state(folder, changes):
    store = Store(str(folder), None)
    store.write({name: json.dumps(value).encode() for name, value in (FILES | changes).items() if value is not None})
    history = History(store, Places("shop", "marts"))
    return (found := history.state(STARTED)) and found.up_to_date(history.touches())


@pytest.mark.parametrize(
    ("changes", "up_to_date"),
    [
        ({}, {"old", "success"}),
        ({"v1/dag_id=shop/group=marts/touched/b.json": {"id": "new", "nodes": ["model.shop.success"]}}, {"old"}),
        ({f"{RUN}/run_results.json": None}, {"old"}),
        ({f"{RUN}/state.json": BASIS | {"invocation_id": "two"}}, {"old"}),
    ],
)
def test_only_a_good_result_of_that_very_run_makes_a_node_up_to_date(tmp_path, changes, up_to_date):
    assert state(tmp_path, changes) == {f"model.shop.{name}" for name in up_to_date}


@pytest.mark.parametrize("manifest", [None, {"other": 1}])
def test_a_state_without_its_own_manifest_is_no_state(tmp_path, manifest):
    assert state(tmp_path, {f"{RUN}/manifest.json": manifest}) is None


def test_a_damaged_file_is_named(tmp_path):
    with pytest.raises(Failure, match=r"run_id=manual.* is damaged.*delete it"):
        state(tmp_path, {f"{RUN}/state.json": []})


def test_no_id_can_leave_its_folder_and_no_draft_is_left(tmp_path):
    name = Places("..").attempt("../../x", "a/b", 1, "run_results.json")
    Store(f"file://{tmp_path}/store", None).write({name: b"{}"})
    files = [str(path.relative_to(tmp_path)) for path in Path(tmp_path).rglob("*") if path.is_file()]
    assert files == ["store/v1/dag_id=../run_id=..%2F..%2Fx/task_id=a%2Fb/attempt=1/run_results.json"]
