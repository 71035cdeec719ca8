"""Fixtures that give tests a real dbt, and a manifest that it wrote."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Parsing opens no connection, so nothing needs to listen here.
PROFILES = """
awkward:
  target: prod
  outputs:
    prod: {type: postgres, host: localhost, port: 5432, user: dbt, password: dbt, dbname: warehouse, schema: analytics}
"""

os.environ |= {"DO_NOT_TRACK": "1", "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}


@pytest.fixture(scope="session")
def dbt_bin():
    """The dbt executable. It has an environment of its own, so that the package can never import it by accident."""
    path = Path(os.environ.get("COSMOS_K8S_TEST_DBT", ROOT / "build/dbt/bin/dbt"))
    if not path.exists():
        pytest.fail(f"{path} is missing; `make test` installs it.")
    return path


@pytest.fixture(scope="session")
def awkward_manifest(dbt_bin, tmp_path_factory):
    """The path of tests/fixtures/awkward's manifest. Two folders up is a copy of the project, with a profiles.yml."""
    project = tmp_path_factory.mktemp("dbt") / "awkward"
    leftovers = shutil.ignore_patterns("target", "dbt_packages", "logs")
    shutil.copytree(ROOT / "tests/fixtures/awkward", project, ignore=leftovers)
    shutil.copytree(project / "packages", project / "dbt_packages")  # all that `dbt deps` does for a local package
    (project / "profiles.yml").write_text(PROFILES)
    parse = subprocess.run([dbt_bin, "parse", "--profiles-dir", "."], cwd=project, capture_output=True, text=True)
    assert parse.returncode == 0, parse.stdout + parse.stderr
    return project / "target/manifest.json"
