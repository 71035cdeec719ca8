"""The DAG of docs/migration.md, loaded by astronomer-cosmos before the change and by this package after it."""

import json
import re
import sys
from pathlib import Path

import pytest

from cosmos_k8s.image.programs import run, shipped

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("behavior", ["after_each", "build"])
def test_a_cosmos_dag_that_is_changed_as_the_page_says_keeps_its_task_ids(images, tmp_path, behavior):
    # A test with several parents is the page's one exception.
    manifest = images(shipped("examples") / "shop", {"tests/daily_revenue_adds_up.sql": None}).manifest
    (diff,) = re.findall(r"```diff\n(.*?)```", (ROOT / "docs/migration.md").read_text(), re.DOTALL)
    diff = diff.replace("/opt/airflow/dags/shop/manifest.json", str(manifest)).replace("after_each", behavior)
    diff = diff.replace("should_detach", f"test_behavior=TestBehavior({behavior!r}), should_detach")

    def task_ids(python, left_out, header=""):
        source = "\n".join(line[1:] for line in diff.splitlines() if not line.startswith(left_out))
        env = {"AIRFLOW_HOME": str(tmp_path), "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "False"}
        code = f"import json, airflow{header}\n{source}\nprint(json.dumps(dag.task_ids))"
        return set(json.loads(run(python, "-c", code, env=env).splitlines()[-1]))

    theirs = task_ids(ROOT / "build/cosmos/bin/python", "+", "; from cosmos.constants import TestBehavior")
    assert len(theirs) >= 9
    assert task_ids(sys.executable, "-") == theirs | {"prepare", "finish", "done"}
