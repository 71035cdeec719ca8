"""Installing this package into an Airflow that has the Kubernetes provider adds nothing else."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def brought_by(*names):
    seen, stack = set(), [(name, "") for name in names]
    while stack:
        if (entry := stack.pop()) not in seen:
            seen.add(entry)
            for needed in map(Requirement, requires(entry[0]) or ()):
                if not needed.marker or needed.marker.evaluate({"extra": entry[1]}):
                    stack += [(canonicalize_name(needed.name), extra) for extra in ("", *needed.extras)]
    return {name for name, _ in seen}


def test_airflow_brings_all_that_is_declared_or_imported_with_a_module():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needed = {Requirement(text).name for text in declared}
    homes = packages_distributions()
    for file in (ROOT / "cosmos_k8s").rglob("*.py"):
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                top = (getattr(node, "module", None) or node.names[0].name).partition(".")[0]
                if top not in {*sys.stdlib_module_names, "cosmos_k8s", "airflow"}:
                    needed.update(homes.get(top, ()))  # dbt is only in the image
    brought = brought_by("apache-airflow", "apache-airflow-providers-cncf-kubernetes")
    assert set(map(canonicalize_name, needed)) - brought == set()
