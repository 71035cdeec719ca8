"""What a built table is called outside dbt: its asset names, and its address in the warehouse.

A name is fixed before any warehouse is known, so builds in different places can share one. Each event therefore says
which relation it is about, and a name keeps to the relation of its last event.

The address follows OpenLineage's naming, as Cosmos's asset URIs do, so DAGs scheduled on those keep firing.
"""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

import msgspec

from cosmos_k8s.settings.config import ProfileConfig

# Adapter: the namespace, filled from the target, and the default port.
_NAMESPACES: dict[str, tuple[str, int | None]] = {
    "athena": ("awsathena://athena.{region_name}.amazonaws.com", None),
    "bigquery": ("bigquery", None),
    "clickhouse": ("clickhouse://{host}:{port}", 8123),
    "databricks": ("databricks://{host}", None),
    "dremio": ("dremio://{software_host}:{port}", 443),
    "duckdb": ("duckdb://{path}", None),
    "glue": ("arn:aws:glue:{region}:{account_id}", None),
    "postgres": ("postgres://{host}:{port}", 5432),
    "redshift": ("redshift://{host}:{port}", 5439),
    "snowflake": ("snowflake://{account}", None),
    "spark": ("spark://{host}:{port}", 10000),
    "sqlserver": ("mssql://{server}:{port}", 1433),
    "trino": ("trino://{host}:{port}", 8080),
}
_SPARK_PORTS = {"http": 443, "odbc": 443, "thrift": 10001}
# What adapters call the parts of a relation.
SCHEMA_KEYS = ("schema", "dataset")
LOCATION_KEYS = dict.fromkeys(("database", "dbname", "catalog", "project"), "database") | dict.fromkeys(
    SCHEMA_KEYS, "schema"
)
DEFAULT_TARGET = ProfileConfig.model_fields["target_name"].default


class Origin(msgspec.Struct, frozen=True):
    """In an event's extra: what was built, and whose the name is."""

    relation: str
    warehouse: str | None = None
    owner_dag_id: str | None = None
    owner_asset: str | None = None  # the full name that this DAG has for the node


def is_table(unique_id: str) -> bool:
    """Whether building this kind of node is news to other DAGs."""
    return unique_id.startswith(("model.", "seed.", "snapshot."))


def asset_name(connection: str | ProfileConfig, unique_id: str, *, short: bool = False) -> str:
    """Return the name that a node has before any warehouse is known. A short one leaves out where a profile puts it.

    It is ASCII, which Airflow demands on MySQL. It has no scheme, since one makes Airflow load every provider.
    """
    location = {}
    if isinstance(profile := connection, ProfileConfig):
        connection = profile.conn_id or profile.secret_name or profile.target_name
        if is_table(unique_id) and not short:
            if profile.target_name != DEFAULT_TARGET and not profile.profiles_yml_filepath:
                location["target"] = profile.target_name
            location |= {part: value for key, part in LOCATION_KEYS.items() if (value := profile.profile_args.get(key))}
    parts = (f"{part}={quote(str(value), safe='')}" for part, value in location.items())
    return "/".join([quote(str(connection), safe=""), *parts, quote(unique_id, safe="")])


def next_origin(
    name: str, built: Origin, last: Origin | None, *, may_take: Callable[[], bool], may_move: bool
) -> Origin | None:
    """Return the origin of the name's next event, or None if what was built is not what the name stands for.

    A DAG's full name for a node comes before another DAG's short name that reads the same.
    """
    if last is None:
        return built if may_take() else None
    is_full, shared = name == built.owner_asset, last.owner_asset in (None, built.owner_asset)
    same_warehouse = last.warehouse == built.warehouse or None in (last.warehouse, built.warehouse)
    if same_warehouse and last.relation == built.relation:
        return built if is_full or shared else last
    return (
        built
        if (is_full and not shared and may_take()) or (may_move and last.owner_dag_id == built.owner_dag_id)
        else None
    )


def table_uri(target: Mapping[str, Any], database: str | None, schema: str | None, alias: str | None) -> str | None:
    """Return a table's address, or None if the adapter has no agreed form or a part of it is unknown."""
    namespace = namespace_of(target)
    if not (namespace and database and schema and alias):
        return None
    return f"{namespace}/{quote(f'{database}.{schema}.{alias}').replace('.', '/')}"


def namespace_of(target: Mapping[str, Any]) -> str | None:
    adapter = target.get("type")
    if adapter not in _NAMESPACES:
        return None
    pattern, port = _NAMESPACES[adapter]
    fields = {key: value for key, value in target.items() if value}
    if adapter == "spark":
        port = _SPARK_PORTS.get(fields.get("method", ""), port)
    elif adapter == "snowflake" and "account" in fields:
        fields["account"] = _snowflake_account(fields["account"])
    elif adapter == "glue" and len(role := fields.get("role_arn", "").split(":")) > 4:
        fields.setdefault("account_id", role[4])
    try:
        return pattern.format_map({"port": port, **fields})
    except KeyError:
        return None


def _snowflake_account(account: str) -> str:
    """An organisation's account stands alone. A locator gets OpenLineage's default region and cloud."""
    parts = account.split(".")
    if "-" in parts[0]:
        return parts[0]
    return ".".join([*parts, *("us-west-1", "aws")[len(parts) - 1 :]][:3])
