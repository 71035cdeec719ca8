"""An Airflow whose private parts have changed gives the same DAG. Each change is made to a copy of its real source."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from airflow import sdk
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator

import cosmos_k8s

PACKAGE, SDK = Path(cosmos_k8s.__file__).parent, Path(sdk.__file__).parent
DESCRIBE = """
import json, sys
from cosmos_k8s import *
from cosmos_k8s.airflow.compat.operator_copies import OperatorFactory
dag = DbtDag(
    "shop",
    project_config=ProjectConfig(manifest_path=sys.argv[1]),
    profile_config=ProfileConfig(conn_id="warehouse"),
    render_config=RenderConfig(group_nodes_by_folder=True),
    operator_args={"retries": 2, "secrets": [{"deploy_type": "env", "secret": "s"}], "env_vars": {"A": 1}},
)
tasks = {
    task.task_id: [task.task_display_name, sorted(task.upstream_task_ids), task.retries, task.task_group.group_id,
                   getattr(task, "slug", task.task_id)]
    for task in dag.tasks
}
print(json.dumps([OperatorFactory.copies_match, tasks]))
"""
CHANGES = {
    "the record of arguments": ("__init_kwargs", "__given_kwargs"),
    "the display name": ("._task_display_name", "._shown_name"),
    "the setup context": ("_internal.setup_teardown", "_internal.setups"),
    "new state for each task": ("self._task_display_name = ", "self.slug = self.task_id; self._task_display_name = "),
}


def describe(folder, manifest, old="", new=""):
    """Load a DAG with an SDK in which `old` has become `new`."""
    shutil.copytree(SDK, folder / "airflow/sdk")
    for entry in SDK.parent.iterdir():
        if entry.name != "sdk":
            (folder / "airflow" / entry.name).symlink_to(entry)
    changed = [file for file in (folder / "airflow/sdk").rglob("*.py") if old and old in file.read_text()]
    assert changed or not old
    for file in changed:
        file.write_text(file.read_text().replace(old, new))
    if "setups" in new:
        (module := folder / "airflow/sdk/definitions/_internal/setup_teardown.py").rename(module.with_stem("setups"))
    env = os.environ | {"PYTHONPATH": f"{folder}:{PACKAGE.parent}"}
    done = subprocess.run([sys.executable, "-c", DESCRIBE, manifest], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return *json.loads(done.stdout.splitlines()[-1]), done.stdout + done.stderr


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory, awkward_manifest):
    copies, tasks, log = describe(tmp_path_factory.mktemp("airflow"), awkward_manifest)
    assert copies
    assert "cannot be copied" not in log
    return tasks


@pytest.mark.parametrize("change", CHANGES)
def test_tasks_are_constructed_when_a_copy_would_differ(change, unchanged, tmp_path, awkward_manifest):
    copies, tasks, log = describe(tmp_path, awkward_manifest, *CHANGES[change])
    assert tasks == unchanged
    assert copies is False
    assert log.count("cannot be copied") == 1


def test_only_compat_uses_airflows_private_names():
    found = []
    trees = {file: ast.parse(file.read_text()) for file in (PACKAGE / "airflow").rglob("*.py")}
    nodes = [(file, node) for file, tree in trees.items() if file.parent.name != "compat" for node in ast.walk(tree)]
    with sdk.DAG("shop") as dag:
        operator = KubernetesPodOperator(task_id="pod")
    theirs = {name for each in (dag, dag.task_group, operator) for name in dir(each) if name[0] == "_" != name[-1]}
    for file, node in nodes:
        owns = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self" and file.parent.name != "operators"
        if isinstance(node, ast.Attribute) and node.attr in theirs and not owns:
            found.append(f"{file.name}: {node.attr}")
        if isinstance(node, ast.ImportFrom) and ("._" in node.module or "sdk.execution_time" in node.module):
            found.append(f"{file.name}: {node.module}")
    assert found == []
