"""Each test runs on a copy of the real dbt in which a name has been changed."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from cosmos_k8s.execution.failure import Kind
from cosmos_k8s.execution.verdict import judge
from cosmos_k8s.protocol.requests import BuildNodes

A, B = "model.shop.a", "model.shop.b"
APPENDS = "{{ config(materialized='incremental') }} "


def change_dbt(project, pattern, replacement):
    installed, copy, changes = next(project.python.parents[1].glob("lib/*/site-packages")), project.folder / "dbt", 0
    for package in ("dbt", "dbt_common"):
        shutil.copytree(installed / package, copy / package)
    for file in copy.rglob("*.py"):
        text, count = re.subn(pattern, replacement, file.read_text())
        if count:
            changes += file.write_text(text)
    assert changes
    project.env["PYTHONPATH"] = str(copy)


@pytest.mark.parametrize(
    ("pattern", "replacement", "named"),
    [
        (r"\b_INVOCATION_ID\b", "_ID", "_INVOCATION_ID"),
        (r"def execute_nodes\(self", r"\g<0>, pool=None", "execute_nodes(self)"),
        (r"(?m)^__version__ = .*", "__version__ = '1.13.0'", "only 1.10 to 1.12 are tested"),
    ],
)
def test_a_dbt_that_differs_where_it_is_patched_is_refused(project, pattern, replacement, named):
    change_dbt(project, pattern, replacement)
    project.write({"models/a.sql": "select 1 as x"})
    failure = judge(job := BuildNodes(nodes=[A]), project.run(job))
    assert (failure.kind, named in failure.message, project.database.exists()) == (Kind.IMAGE, True, False)


def test_without_the_events_that_show_a_write_a_model_counts_as_writing_from_its_start(project):
    change_dbt(project, r"\bNodeExecuting\b", "NodeCompiling")
    project.write({"models/a.sql": APPENDS + "select broken", "models/b.sql": APPENDS + "from {{ ref('a') }}"})
    assert project.run(BuildNodes(nodes=[A, B])).writing == {A}


@pytest.mark.parametrize("renamed", [None, "write_manifest_for_partial_parse"])
def test_a_warm_pod_does_without_preloading_only_if_a_name_is_gone(project, renamed):
    if renamed:
        change_dbt(project, renamed, "write_cache")
    (project.folder / "work").mkdir()
    code = "from cosmos_k8s.runtime.dbt.preload import Preloader\ntry: Preloader()\nexcept ImportError: print('no')"
    code += "\nfrom cosmos_k8s.runtime.dbt.internals import *\nprint(missing(WRITE_EVENTS))"
    path = f"{project.env.get('PYTHONPATH', '')}:{Path(__file__).parents[2]}"
    env = {"PYTHONPATH": path, "COSMOS_K8S_ROOT": str(project.folder)}
    output = subprocess.check_output([project.python, "-c", code], env=env, text=True)
    assert output.split() == (["no", "[]"] if renamed else ["[]"])
