"""Plain dbt on this machine, from build/dbt: the reference that the pods are compared with."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from cosmos_k8s.image.programs import run

DBT = Path(__file__).parents[2] / "build/dbt/bin/dbt"
LEFTOVERS = shutil.ignore_patterns("target", "logs", "dbt_packages", "package-lock.yml", "__pycache__")


def dbt(project, target, *arguments, target_name="prod", env=None):
    """Run dbt in `project` against a profile's target, and return its output. Raises if dbt fails."""
    with TemporaryDirectory() as folder:
        profile = {"plain": {"target": target_name, "outputs": {target_name: target}}}
        Path(folder, "profiles.yml").write_text(json.dumps(profile))
        options = ["--project-dir", project, "--profiles-dir", folder, "--profile", "plain", "--log-path", folder]
        env = {"DO_NOT_TRACK": "1", "DBT_TARGET_PATH": str(Path(project).parent / "target"), **(env or {})}
        return run(DBT, *arguments, *options, "--no-use-colors", env=env)
