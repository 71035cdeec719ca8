"""Which models may write their rows twice, by what each adapter's macros do."""

import json

import pytest

from cosmos_k8s.profiles.mapping import ProfileMapping
from cosmos_k8s.profiles.warehouses import MAPPINGS, rerun_rules
from cosmos_k8s.protocol.reruns import RerunRule, may_append, unsafe_to_rerun

RULES = json.loads(json.dumps(rerun_rules()))  # as the runner gets them
KEY, RECENT = {"unique_key": "id"}, ["day > current_date - 7"]


def model(strategy=None, **config):
    return {"materialized": "incremental", "incremental_strategy": strategy, **config}


@pytest.mark.parametrize(
    ("adapter", "config"),
    [
        *((adapter, model()) for adapter in MAPPINGS),
        *((adapter, model("append", **KEY)) for adapter in MAPPINGS),
        ("athena", model("insert_overwrite")),
        ("athena", model("merge", **KEY, merge_update_columns_rules={"total": "sum"})),
        ("athena", model("merge", **KEY, delete_condition="src.gone")),
        ("bigquery", model("insert_overwrite", partitions=["current_date"])),
        ("bigquery", {"materialized": "copy", "copy_materialization": "incremental"}),
        ("clickhouse", model("delete+insert", **KEY, inserts_only=True)),
        ("clickhouse", model("insert_overwrite", inserts_only=True)),
        ("clickhouse", model("microbatch")),
        ("databricks", model("replace_where")),
        ("duckdb", model("merge", **KEY, merge_update_set_expressions={"n": "n + 1"})),
        ("postgres", model("delete+insert", **KEY, predicates=RECENT)),
        ("postgres", model("merge", unique_key=[])),
        ("snowflake", model("merge", **KEY, incremental_predicates=RECENT)),
        ("snowflake", model("microbatch", incremental_predicates=RECENT)),
        ("spark", model(**KEY)),
        ("trino", model(**KEY)),
        ("postgres", model("own_strategy", **KEY)),
        ("postgres", {"materialized": "own_incremental", **KEY}),
        ("acme", model("merge", **KEY)),
        ("acme", model("insert_overwrite")),
    ],
)
def test_these_may_append(adapter, config):
    assert may_append(config, adapter, RULES)


@pytest.mark.parametrize(
    ("adapter", "config"),
    [
        *((adapter, model(**KEY)) for adapter in ("postgres", "sqlserver", "clickhouse", "oracle", "exasol")),
        ("athena", model(partitioned_by=["day"])),
        ("bigquery", model("insert_overwrite")),
        ("clickhouse", model("delete_insert", **KEY, materialized="distributed_incremental")),
        ("databricks", model("replace_where", incremental_predicates=RECENT)),
        ("databricks", {"materialized": "streaming_table"}),
        ("snowflake", {"materialized": "dynamic_table"}),
        ("starrocks", model("dynamic_overwrite")),
        ("acme", {"materialized": "table"}),
    ],
)
def test_these_are_safe_to_run_twice(adapter, config):
    assert not unsafe_to_rerun(config, adapter, RULES)


def test_a_microbatch_model_replaces_rows_but_could_leave_a_gap():
    assert not may_append(model("microbatch"), "snowflake", RULES)
    assert unsafe_to_rerun(model("microbatch"), "snowflake", RULES)


def test_a_mapping_of_ones_own_brings_its_rule_or_keeps_the_adapters():
    acme = ProfileMapping("acme", {}, reruns=RerunRule({"merge": "unique_key"}))
    assert not may_append(model("merge", **KEY), "acme", rerun_rules(acme))
    assert not may_append(model(**KEY), "postgres", rerun_rules(ProfileMapping("postgres", {})))
