"""What a built table is called outside dbt: its stable asset name, and its address in the warehouse.

The address follows OpenLineage's naming, as Cosmos's asset URIs do, so DAGs scheduled on those keep firing.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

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


def is_table(unique_id: str) -> bool:
    """Whether building this kind of node is news to other DAGs."""
    return unique_id.startswith(("model.", "seed.", "snapshot."))


def asset_name(connection: str, unique_id: str) -> str:
    """Return the name that a node has before any warehouse is known.

    It is ASCII, which Airflow demands on MySQL. It has no scheme, since one makes Airflow load every provider.
    """
    return f"{quote(connection, safe='')}/{quote(unique_id, safe='')}"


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
