"""The backends that need no cluster. e2e/test_backends.py has the others."""

import json
from dataclasses import replace

import pytest

from cosmos_k8s.backends.local.backend import LocalBackend
from cosmos_k8s.execution.spec import LocalSettings, TaskInstance, TaskSpec
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.protocol.requests import BuildNodes, Invocation
from cosmos_k8s.sandbox.system import wait_for
from cosmos_k8s.settings.config import ExecutionConfig
from tests.backends.contract import ORDERS, BackendContract
from tests.execution.memory import MemoryBackend, World
from tests.execution.test_retries import SPEC

MODEL = """
{% if execute %}
{% do run_query("copy (select 1) to 'FOLDER/began-" ~ invocation_id ~ "'") %}
{% for _ in range(99999) %}
{% if run_query("select count(*) from glob('FOLDER/open')")[0][0] %}{% break %}{% endif %}
{% endfor %}
{% endif %}
select 1 as x
"""


class InMemory:
    patience = 0.05

    def __init__(self):
        self.world = World(held=True)

    def spec(self, task_id, claims):
        return replace(
            SPEC, task=replace(SPEC.task, task_id=task_id), request=BuildNodes(nodes=[ORDERS]), claims=claims
        )

    def backend(self, spec, host):
        return MemoryBackend(self.world, host)

    def wait_for_run(self, number):
        for job in self.world.jobs.values():
            job.advance(3)

    def runs(self):
        return self.world.began[ORDERS]

    def open(self):
        self.world.held = False


class OnThisMachine:
    patience = 0.5

    def __init__(self, folder, dbt):
        self.folder, self.execution = folder, ExecutionConfig(execution_mode="local", dbt_executable_path=dbt)
        (folder / "models").mkdir()
        (folder / "dbt_project.yml").write_text("{name: shop, profile: shop}")
        (folder / "models/orders.sql").write_text(MODEL.replace("FOLDER", str(folder)))

    def spec(self, task_id, claims):
        """Each task has a DuckDB file of its own, so that only their claims keep them apart."""
        outputs = {"prod": {"type": "duckdb", "path": str(self.folder / f"{task_id}.duckdb")}}
        profile = Profile({"profiles.yml": json.dumps({"shop": {"outputs": outputs}}).encode()}, "shop", "prod")
        invocation = Invocation(project_flags=profile.flags, project_dir=str(self.folder))
        return TaskSpec(
            task=TaskInstance(dag_id=task_id, run_id="one", task_id=task_id),
            subject=task_id,
            request=BuildNodes(invocation=invocation, nodes=[ORDERS]),
            where=LocalSettings(execution=self.execution),
            profile=profile,
            claims=claims,
        )

    def backend(self, spec, host):
        return LocalBackend(host)

    def wait_for_run(self, number):
        wait_for(lambda: self.runs() == number, "the model to begin")

    def runs(self):
        return len(list(self.folder.glob("began-*")))

    def open(self):
        (self.folder / "open").touch()


class TestInMemory(BackendContract):
    @pytest.fixture
    def place(self):
        return InMemory()


class TestLocal(BackendContract):
    @pytest.fixture
    def place(self, tmp_path, tmp_path_factory, dbt_bin, monkeypatch):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        place = OnThisMachine(tmp_path, dbt_bin)
        yield place
        place.open()
