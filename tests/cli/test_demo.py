"""The demo with no cluster: real Airflow, real dbt in an environment that it builds, and DuckDB."""

import os
import subprocess
import sys


def test_a_failed_model_is_shown_and_fails_the_demo(tmp_path):
    (models := tmp_path / "shop/models").mkdir(parents=True)
    (models.parent / "dbt_project.yml").write_text("{name: shop, profile: shop}")
    (models / "good.sql").write_text("select 1 as x")
    (models / "bad.sql").write_text("select no_such_column from {{ ref('good') }}")
    command = ["demo", "--mode=virtualenv", f"--project={models.parent}", f"--report={tmp_path}/report.html"]
    env = os.environ | {"COLUMNS": "200"}
    done = subprocess.run([sys.executable, "-m", "cosmos_k8s.cli", *command], env=env, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert [line.split()[:3] for line in done.stdout.splitlines() if " model " in line][:2] == [
        ["good", "model", "success"],
        ["bad", "model", "error"],
    ]
    assert "no_such_column" in done.stdout.partition("bad_model_build failed")[2]
    assert "no_such_column" in (tmp_path / "report.html").read_text()
