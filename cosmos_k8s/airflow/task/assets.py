"""Models, seeds and snapshots as Airflow assets: declared when the DAG is parsed, announced when they are built."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from airflow.sdk import Asset, AssetAlias, BaseOperator

from cosmos_k8s.report.assets import asset_name, is_table, table_uri
from cosmos_k8s.settings.config import ProfileConfig

if TYPE_CHECKING:
    from cosmos_k8s.execution.results import Report


def dbt_asset(connection: str | ProfileConfig, unique_id: str) -> Asset:
    """Return the asset of a dbt node, such as `dbt_asset("warehouse", "source.shop.raw.orders")`."""
    if isinstance(connection, ProfileConfig):
        connection = connection.conn_id or connection.secret_name or connection.target_name
    return Asset(asset_name(connection, unique_id))


def declare_assets(operator: BaseOperator, profile: ProfileConfig, unique_ids: Iterable[str]) -> None:
    """Add the tables that a task builds to its outlets, and the alias that will carry their addresses."""
    if assets := [dbt_asset(profile, unique_id) for unique_id in unique_ids if is_table(unique_id)]:
        operator.outlets += [*assets, _alias(operator)]


def emit_assets(operator: BaseOperator, context: Mapping[str, Any], report: "Report") -> None:
    """Announce each table that a green task built, under its stable name and under its address."""
    built = {uid: result for uid, result in report.results.items() if is_table(uid) and result.status == "success"}
    details = {
        uid: {"unique_id": uid, "rows_affected": result.rows_affected, "execution_time": result.execution_time}
        | {"completed_at": result.completed_at}
        for uid, result in built.items()
    }
    events = context["outlet_events"]
    planned = getattr(getattr(operator, "planned", None), "nodes", ())
    outlets = []
    for outlet in operator.outlets:
        uid = unquote(outlet.name.rpartition("/")[2]) if isinstance(outlet, Asset) else None
        if uid in built:
            events[outlet].extra.update(details[uid])
        # Airflow announces every outlet of a green task, even one whose run was narrowed to the model's tests.
        if uid in built or uid not in planned:
            outlets.append(outlet)
    operator.outlets = outlets

    if (alias := _alias(operator)) in outlets:
        for uid, result in built.items():
            if uri := table_uri(report.target, result.database, result.schema, result.alias):
                try:
                    events[alias].add(Asset(uri), extra=details[uid])
                except ValueError as error:
                    operator.log.warning("Airflow refuses %s as an asset, so it gets no event: %s", uri, error)


def _alias(operator: BaseOperator) -> AssetAlias:
    """Named as Cosmos names it: the DAG, the innermost group and the task."""
    return AssetAlias(quote("__".join([operator.dag_id, *operator.task_id.split(".")[-2:]])))
