import codecs
import json
import os
import subprocess
import sys

import pytest

from cosmos_k8s.errors import ConfigError, ManifestError
from cosmos_k8s.graph.manifest import MAX_MANIFEST_BYTES, decode_manifest, load_manifest
from tests.graph.by_hand import node, tasks

SCHEMAS = "https://schemas.getdbt.com/dbt"


def edited(path, change):
    manifest = json.loads(path.read_bytes())
    change(manifest)
    return json.dumps(manifest).encode()


def test_nodes_carry_the_names_that_cosmos_users_know(awkward):
    assert (awkward.project_name, awkward.adapter_type) == ("awkward", "postgres")
    model = awkward.nodes["model.awkward.customers.v2"]
    assert (model.name, model.resource_name, model.dbt_name) == ("customers_v2", "customers.v2", "customers")
    assert (model.database, model.schema, model.alias) == ("warehouse", "analytics_marts", "customers_v2")
    assert model.file_path.as_posix() == "models/marts/customers_v2.sql"
    assert model.meta["operator_kwargs"]["container_resources"]["requests"]["cpu"] == 0.1
    assert awkward.nodes["model.awkward.orders"].meta == {}
    assert awkward.nodes["source.awkward.feeds.late"].has_freshness
    assert not awkward.nodes["source.awkward.shop.raw_orders"].has_freshness
    assert not [unique_id for unique_id in awkward.nodes if "retired" in unique_id]


@pytest.mark.parametrize(("owner", "expected"), [(None, ""), ("a", "a"), (["a", "b"], "a, b"), ({"name": "a"}, "a")])
def test_an_owner_is_text_however_it_was_written(owner, expected):
    assert node("m", config={"meta": {"owner": owner}}).owner == expected


def test_settings_that_are_not_a_mapping_name_their_model():
    with pytest.raises(ConfigError, match=r"meta.cosmos of model.p.m is a str"):
        _ = node("m", config={"meta": {"cosmos": "large"}}).meta


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b" \r\n", "is empty"),
        (b'{"metadata": {"dbt_schema', "cut short"),
        (b"<Error>AccessDenied</Error>", "not JSON"),
        (b"\x1f\x8b\x08\x00\xff\xfe\x80", "not JSON"),
        (b'{"macros": ' + b"[" * 100_000, "not JSON"),
        (b"[]", "not a dbt manifest"),
        (b'{"name": "a web app"}', "not a dbt manifest"),
        ({"metadata": {"dbt_schema_version": f"{SCHEMAS}/run-results/v6.json"}}, "run-results artifact"),
        (
            {"metadata": {"dbt_schema_version": f"{SCHEMAS}/catalog/v1.json"}, "nodes": {"a": {}}, "sources": {}},
            "catalog artifact",
        ),
        ({"metadata": {"dbt_schema_version": f"{SCHEMAS}/manifest/v7.json"}}, "only v12"),
        ({"metadata": {"dbt_schema_version": f"{SCHEMAS}/manifest/v13.json"}, "nodes": {}, "sources": {}}, "only v12"),
        ({"metadata": {"dbt_schema_version": f"{SCHEMAS}/manifest/v12.json"}, "nodes": []}, "not a dbt manifest"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_message_with_the_file_the_cause_and_the_fix(tmp_path, content, cause):
    path = tmp_path / "manifest.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(ManifestError) as caught:
        load_manifest(path)
    assert all(part in str(caught.value) for part in (str(path), cause, "dbt parse"))


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(ManifestError, match=r"nothing.json does not exist.*dbt parse"):
        load_manifest(tmp_path / "nothing.json")
    with pytest.raises(ManifestError, match="is a folder"):
        load_manifest(tmp_path)


def test_a_file_past_the_limit_is_refused(tmp_path):
    path = tmp_path / "manifest.json"
    path.touch()
    os.truncate(path, MAX_MANIFEST_BYTES + 1)  # sparse
    with pytest.raises(ManifestError, match="limit of 1024 MiB"):
        load_manifest(path)


def test_the_way_the_file_was_saved_changes_nothing(awkward, awkward_manifest):
    text = json.dumps(json.loads(awkward_manifest.read_bytes()), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    assert decode_manifest(codecs.BOM_UTF8 + text.encode(), "saved") == awkward
    assert decode_manifest(text.encode("utf-16"), "saved") == awkward


def test_the_infinity_that_dbt_writes_for_yaml_inf_is_read(awkward_manifest):
    orders = "model.awkward.orders"
    data = edited(awkward_manifest, lambda m: m["nodes"][orders]["config"]["meta"].update(limit=float("inf")))
    assert decode_manifest(data, "inf").nodes[orders].config["meta"]["limit"] == float("inf")


def test_a_manifest_from_windows_gives_the_same_tasks(awkward, awkward_manifest):
    def to_windows(manifest):
        for section in ("nodes", "sources", "unit_tests", "exposures"):
            for one in manifest[section].values():
                one["original_file_path"] = one["original_file_path"].replace("/", "\\")
                one["root_path"] = "C:\\Users\\me\\awkward"
                if one.get("patch_path"):
                    package, _, path = one["patch_path"].partition("://")
                    one["patch_path"] = package + "://" + path.replace("/", "\\")

    windows = decode_manifest(edited(awkward_manifest, to_windows), "windows")
    settings = {"select": ["models/staging/shared", "models/models.yml", "seeds/*.csv"], "group_nodes_by_folder": True}
    assert tasks(windows, **settings) == tasks(awkward, **settings)
    assert "models.staging.shared.stg_orders_model_build" in tasks(windows, **settings)


def test_the_plan_is_the_same_under_any_hash_seed_and_node_order(awkward_manifest, tmp_path):
    def reparse(manifest):
        manifest["metadata"]["invocation_id"] = "another"
        for section in ("nodes", "sources"):
            manifest[section] = dict(reversed(manifest[section].items()))
            for one in manifest[section].values():
                one.get("depends_on", {}).get("nodes", []).reverse()

    (tmp_path / "manifest.json").write_bytes(edited(awkward_manifest, reparse))
    script = (
        "import sys; from cosmos_k8s.settings.config import *; from cosmos_k8s.graph import manifest, plan\n"
        "for behavior in TestBehavior:\n"
        "  render = RenderConfig(test_behavior=behavior, exclude='paid totals', source_rendering_behavior='all')\n"
        "  print(plan.build_plan(manifest.load_manifest(sys.argv[1]), render).tasks)"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script, path], env=os.environ | {"PYTHONHASHSEED": seed})
        for path, seed in ((awkward_manifest, "1"), (tmp_path / "manifest.json", "2"))
    )
    assert first == second and b"orders_model_build" in first
