"""A project's folder, parsed by real dbt."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cosmos_k8s import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig
from cosmos_k8s.backends.local.environments import build_environment
from cosmos_k8s.errors import ConfigError, ManifestError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("AIRFLOW_CONN_DUCK", json.dumps({"conn_type": "duckdb", "host": str(tmp_path / "shop.duckdb")}))
    (folder := tmp_path / "it's here" / "models").mkdir(parents=True)
    (folder.parent / "dbt_project.yml").write_text("{name: shop, profile: shop}")
    (folder / "a.sql").write_text("{{ config(enabled=env_var('WITH_A', 'yes') == 'yes') }} select 1")
    (folder / "b.sql").write_text("select 1")
    return folder.parent


@pytest.fixture
def load(folder, dbt_bin):
    def load(manifest_path=None, load_method="automatic", **execution):
        dag = DbtDag(
            "shop",
            project_config=ProjectConfig(folder, manifest_path=manifest_path),
            profile_config=ProfileConfig(conn_id="duck", profile_args={"schema": "analytics"}),
            execution_config=ExecutionConfig(**{"dbt_executable_path": dbt_bin} | execution),
            render_config=RenderConfig(load_method=load_method),
        )
        return [node.name for node in dag.dbt_graph.filtered_nodes.values()]

    return load


def test_a_folder_is_parsed_again_only_when_something_that_matters_changes(load, folder, monkeypatch):
    assert load() == ["a", "b"]
    with monkeypatch.context() as patch:
        patch.delenv("AIRFLOW_CONN_DUCK")  # a parse would now fail
        patch.setenv("UNRELATED", "1")
        (folder / "README.md").write_text("Hello")
        os.utime(folder / "models/b.sql", (1, 1))
        assert load() == ["a", "b"]
    monkeypatch.setenv("WITH_A", "no")
    assert load() == ["b"]
    (folder / "models/b.sql").write_text("select * from {{ ref('nowhere') }}")
    with pytest.raises(ManifestError, match=r"dbt cannot parse.*'nowhere'"):
        load()
    assert sorted(path.name for path in folder.iterdir()) == ["README.md", "dbt_project.yml", "models"]


def test_a_manifest_wins_unless_the_folder_is_asked_for(load, awkward_manifest):
    assert "orders" in load(awkward_manifest)
    assert load(awkward_manifest, "dbt_ls", invocation_mode="subprocess") == ["a", "b"]


def test_a_missing_dbt_is_named(load):
    with pytest.raises(ConfigError, match=r"no program 'dbt-none'.*dbt_executable_path"):
        load(dbt_executable_path="dbt-none")


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_tasks_that_ask_at_once_share_one_whole_environment(tmp_path, monkeypatch, installer):
    if installer == "pip":
        monkeypatch.setitem(sys.modules, "uv", None)
        monkeypatch.setenv("PATH", os.defpath)
        monkeypatch.setenv("PIP_USER", "true")

    def build(_):
        return [path.stat().st_ino for path in build_environment(["pyyaml"], tmp_path).parents[1].glob("lib/*/*/yaml")]

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(build, range(4))
    assert (len(first), others) == (1, [first] * 3)
    assert [file.read_text().strip() for file in tmp_path.glob("*/lib/*/*/[pP]y*-info/INSTALLER")] == [installer]
