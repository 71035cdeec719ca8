"""Runs the real runner and collector, started as a pod starts them, on real dbt with DuckDB."""

import json
import os
import shutil
import subprocess
import sys
import time
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

from cosmos_k8s.backends import bundle
from cosmos_k8s.backends.kubernetes import payload
from cosmos_k8s.execution.results import read_report
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.profiles.warehouses import rerun_rules
from cosmos_k8s.protocol import framing, layout
from tests.runtime.postgres import serve


class Project:
    def __init__(self, folder, python):
        self.folder, self.python = folder, python
        self.database = folder / "shop.duckdb"
        self.cache, self.log, self._pods, self.env = b"", "", 0, {}
        target = {"type": "duckdb", "path": str(self.database), "schema": "analytics"}
        self.profile = {
            "profiles.yml": json.dumps({name: {"outputs": {"prod": target}} for name in ("shop", "p")}).encode()
        }
        self.write({"dbt_project.yml": "{name: shop, profile: shop}"})

    def write(self, files):
        for name, text in files.items():
            path = self.folder / "project" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def copy(self, fixture):
        shutil.copytree(Path(__file__).parents[1] / "fixtures" / fixture, self.folder / "project", dirs_exist_ok=True)

    def dbt(self, *arguments, env=None):
        """Run plain dbt, and return its results."""
        (self.folder / "profiles.yml").write_bytes(self.profile["profiles.yml"])
        target = self.folder / "plain"
        places = ["--target", "prod", "--profiles-dir", self.folder, "--target-path", target]
        command = [self.python.with_name("dbt"), *arguments, *places]
        done = subprocess.run(command, cwd=self.folder / "project", env=os.environ | (env or {}), capture_output=True)
        self.log = (done.stdout + done.stderr).decode()
        assert done.returncode in (0, 1), self.log
        return json.loads((target / "run_results.json").read_bytes())["results"]

    def run(self, request, *, secrets=(), start_within=600, meanwhile=None, **invocation):
        """Return the pod's report. dbt's log is left in `log`, and a parse cache is handed to the next run.

        `meanwhile` is called with the runner's process.
        """
        self._pods += 1
        root = self.folder / f"pod{self._pods}"
        invocation["project_flags"] = ["--target", "prod", *invocation.get("project_flags", ())]
        request = replace(request, invocation=replace(request.invocation, rerun_rules=rerun_rules(), **invocation))
        files = bundle.request_files(request, Profile(self.profile, None, "prod", secrets=secrets))
        mounts = {
            "secret": payload.request_secrets(files)[0],
            "payload": {
                "runtime": bundle.runtime_archive().encode(),
                "start-by": b"%d" % (time.time() + start_within),
            },
            "cache": payload.split(self.cache, layout.CACHE_PART)[0],
            "work": {},
            "private": {},
        }
        for mount, files in mounts.items():
            (root / mount).mkdir(parents=True)
            for name, content in files.items():
                (root / mount / name).write_bytes(content)

        def start(python, program):
            code = bundle.bootstrap(program, str(root))
            env = os.environ | self.env | {"COSMOS_K8S_ROOT": str(root)}
            return subprocess.Popen([*python, "-c", code], cwd=self.folder / "project", env=env, stdout=subprocess.PIPE)

        with start([sys.executable, "-I", "-S"], "collector") as collector, start([self.python], "runner") as runner:
            try:
                if meanwhile:
                    meanwhile(runner)
                self.log = runner.communicate(timeout=120)[0].decode()
                decoder = framing.Decoder()
                journal = next(found for line in collector.stdout if (found := decoder.feed(line)) is not None)
            finally:
                runner.kill()
                collector.kill()
        if (cache := root / "work/target/partial_parse.msgpack").exists():
            self.cache = zlib.compress(cache.read_bytes())
        self.journal = journal
        return read_report(journal)

    def sql(self, statement):
        rows = "duckdb.connect(sys.argv[1]).execute(sys.argv[2]).fetchall()"
        code = f"import duckdb,json,sys;print(json.dumps({rows},default=str))"
        return json.loads(subprocess.check_output([self.python, "-c", code, self.database, statement]))


@pytest.fixture
def project(tmp_path, dbt_bin):
    return Project(tmp_path, dbt_bin.parent / "python")


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    """A server on loopback, whose login `dbt` may take the role `builder`."""
    with serve(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(params=["library", "subprocess"])
def mode(request, dbt_bin):
    """The arguments of `Project.run` for each way to call dbt."""
    return {"dbt_executable": str(dbt_bin)} if request.param == "subprocess" else {}
