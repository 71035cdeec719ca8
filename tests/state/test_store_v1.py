"""Version 1 of the artifact store. Later releases must still read these files."""

import json
import time
from pathlib import Path

import pytest

from cosmos_k8s.airflow.task.store import Store
from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.state.history import History
from cosmos_k8s.state.paths import FINISHED, STARTED, StorePaths

RUN = "v1/dag_id=shop/group=marts/run_id=manual__2024-01-31T00:00:00+00:00"
STATE = {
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
PARENTS = {f"model.shop.{name}": [] for name in ("old", "success", "error", "skipped")}
FILES = {
    "v1/dag_id=shop/group=marts/started.json": {"run_id": "manual__2024-01-31T00:00:00+00:00"},
    "v1/dag_id=shop/group=marts/touched/a.json": {"id": "seen", "nodes": ["model.shop.old"]},
    f"{RUN}/state.json": STATE,
    f"{RUN}/manifest.json": {},
    f"{RUN}/run_results.json": {"metadata": {"invocation_id": "one"}, "results": ROWS},
}


def state(folder, changes):
    store = Store(str(folder), None)
    store.write({name: json.dumps(value).encode() for name, value in (FILES | changes).items() if value is not None})
    found = History(store, StorePaths("shop", "marts")).previous(STARTED, PARENTS, bool, time.time())
    return found.state and found.up_to_date


@pytest.mark.parametrize(
    ("changes", "up_to_date"),
    [
        ({}, {"old", "success"}),
        ({"v1/dag_id=shop/group=marts/touched/b.json": {"id": "new", "nodes": ["model.shop.success"]}}, {"old"}),
        ({f"{RUN}/run_results.json": None}, {"old"}),
        ({f"{RUN}/state.json": STATE | {"invocation_id": "two"}}, {"old"}),
    ],
)
def test_only_a_good_result_of_that_very_run_makes_a_node_up_to_date(tmp_path, changes, up_to_date):
    assert state(tmp_path, changes) == {f"model.shop.{name}" for name in up_to_date}


@pytest.mark.parametrize("pointer", [STARTED, FINISHED])
def test_a_store_that_release_0_2_wrote_opens_whole(tmp_path, pointer):
    """Three runs on DuckDB: of everything, of `totals` after a change, and of `people` with vars. `broken` fails.

    The files are as written, but for the warehouse's folder, and dbt's own macros and docs, which are cut from each
    manifest with its digest changed to match.
    """
    files = json.loads((Path(__file__).parents[1] / "fixtures/store_v1.json").read_text())
    store = Store(str(tmp_path), None)
    store.write({name: text.encode() for name, text in files.items()})
    found = History(store, StorePaths("shop")).previous(pointer, {}, bool, time.time())
    assert found.up_to_date == {"model.shop.orders", "model.shop.totals"}
    assert found.comparison([], forced=False).up_to_date["model.shop.orders"] == "warehouse.analytics.orders"
    assert "n + 1" in json.loads(found.files["manifest.json"])["nodes"]["model.shop.totals"]["raw_code"]
    assert [row["status"] for row in json.loads(found.files["run_results.json"])["results"]] == ["error", "success"]


@pytest.mark.parametrize(
    ("write", "up_to_date"),
    [
        ({"nodes": ["model.shop.error"], "good": ["model.shop.error"], "invocation_id": "one"}, {"old", "error"}),
        ({"nodes": ["model.shop.error"], "good": ["model.shop.error"], "invocation_id": "two"}, {"old"}),
        ({"nodes": ["model.shop.renamed"], "relations": ["shop.analytics.old"]}, set()),
    ],
)
def test_where_tasks_record_their_writes_only_those_count(tmp_path, write, up_to_date):
    changes = {
        f"{RUN}/state.json": STATE | {"writes_since": "2024-01-31T00"},
        "v1/dag_id=shop/group=marts/writes/2024-01-31T00/a.ended.json": {"id": "a", "started_at": 1, "ended_at": 2}
        | write,
    }
    assert state(tmp_path, changes) == {f"model.shop.{name}" for name in up_to_date}


@pytest.mark.parametrize("manifest", [None, {"other": 1}])
def test_a_state_without_its_own_manifest_is_no_state(tmp_path, manifest):
    assert state(tmp_path, {f"{RUN}/manifest.json": manifest}) is None


def test_a_damaged_file_is_named(tmp_path):
    with pytest.raises(Failure, match=r"run_id=manual.* is damaged.*delete it"):
        state(tmp_path, {f"{RUN}/state.json": []})


def test_no_id_can_leave_its_folder_and_no_draft_is_left(tmp_path):
    name = StorePaths("..").attempt("../../x", "a/b", 1, "run_results.json")
    Store(f"file://{tmp_path}/store", None).write({name: b"{}"})
    files = [str(path.relative_to(tmp_path)) for path in Path(tmp_path).rglob("*") if path.is_file()]
    assert files == ["store/v1/dag_id=../run_id=..%2F..%2Fx/task_id=a%2Fb/attempt=1/run_results.json"]
