"""Times the loading of a DAG file, each time in a new process that has already imported what the file needs."""

import json
import re
import sys
import time

from cosmos_k8s.backends.local.cache import cache_dir
from cosmos_k8s.image.programs import run
from e2e.benchmarks.contenders import DAGS
from e2e.benchmarks.runs import COSMOS_PYTHON

PROBE = """
import json, os, sys, time, psutil
from airflow.dag_processing.dagbag import DagBag
small, wide, task = sys.argv[1:]
DagBag(small, safe_mode=False)  # both import more as they build
if task:
    os.environ |= {"_AIRFLOW_PARSING_CONTEXT_DAG_ID": "wide", "_AIRFLOW_PARSING_CONTEXT_TASK_ID": task}
memory, began = psutil.Process().memory_info().rss, time.perf_counter()
bag = DagBag(wide, safe_mode=False)
seconds, memory = time.perf_counter() - began, psutil.Process().memory_info().rss - memory
assert bag.dags["wide"].task_dict["m1000_model_build"], bag.import_errors
print(json.dumps({"wall_s": round(seconds, 3), "memory_mb": round(memory / 2**20)}))
"""


def time_load(side, small, wide, *, for_task):
    home = cache_dir("bench")
    (home / "empty.yml").touch()
    python, source = (COSMOS_PYTHON, DAGS["cosmos_tuned"]) if side == "cosmos" else (sys.executable, DAGS["pod"])
    names = {"DAG_ID": "wide", "IMAGE": "unused", "CONN_ID": "unused", "PROFILES": str(home / "empty.yml")}
    files = {home / "small.py": small, home / "wide.py": wide}
    for file, manifest in files.items():
        file.write_text("".join(f"{k} = {v!r}\n" for k, v in (names | {"MANIFEST": str(manifest)}).items()) + source)
    env = {"AIRFLOW_HOME": str(home / side), "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "False"}
    return json.loads(
        run(python, "-c", PROBE, *files, "m1000_model_build" if for_task else "", env=env).splitlines()[-1]
    )


def time_plan(manifest):
    """The whole command, with Python's start."""
    began = time.perf_counter()
    run(sys.executable, "-m", "cosmos_k8s.cli", "plan", "--json", "--manifest", manifest)
    return {"wall_s": round(time.perf_counter() - began, 3)}


def tenfold(manifest, models):
    """Ten copies of a manifest's nodes under new names, which spares dbt a long parse."""
    whole, file = json.loads(manifest.read_bytes()), cache_dir("bench") / "tenfold.json"
    for key in ("nodes", "parent_map", "child_map"):
        text = json.dumps(whole[key])
        for shift in range(models, 10 * models, models):
            renamed = re.sub(r"(?<![a-z0-9])m(\d+)", lambda found, shift=shift: f"m{int(found[1]) + shift}", text)
            whole[key] |= json.loads(renamed)
    file.write_text(json.dumps(whole))
    return file
