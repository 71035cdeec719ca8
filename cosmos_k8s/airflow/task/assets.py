"""Models, seeds and snapshots as Airflow assets: declared when the DAG is parsed, announced when they are built."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import msgspec
import yaml
from airflow.sdk import Asset, AssetAlias

from cosmos_k8s.airflow.compat.versions import latest_events
from cosmos_k8s.airflow.task.connections import load_profile
from cosmos_k8s.errors import ProfileError
from cosmos_k8s.report import assets
from cosmos_k8s.report.assets import Origin, asset_name, is_table
from cosmos_k8s.settings.config import ProfileConfig

if TYPE_CHECKING:
    from cosmos_k8s.execution.results import Report

# How many of an asset's events are searched for its origin. Those that other tasks or people send have none.
_EVENTS = 20


def dbt_asset(connection: str | ProfileConfig, unique_id: str) -> Asset:
    """Return the asset of a dbt node, such as `dbt_asset("warehouse", "source.shop.raw.orders")`.

    With a ProfileConfig, a table's asset is that of the place where this profile builds it.
    """
    return Asset(asset_name(connection, unique_id))


def declare_assets(operator: Any, profile: ProfileConfig, unique_ids: Iterable[str]) -> None:
    """Add the tables that a task builds to its outlets, and the alias that will carry their other names.

    `profile` is the DAG's. The operator's own may be a model's.
    """
    if tables := [unique_id for unique_id in unique_ids if is_table(unique_id)]:
        operator.dag_profile, operator.announced = profile, tables
        operator.outlets += [*(dbt_asset(operator.profile_config, uid) for uid in tables), _alias(operator)]


def emit_assets(operator: Any, context: Mapping[str, Any], report: "Report") -> None:
    """Announce each table that a green task built, under its address and each name that stands for it."""
    modes = set(report.modes)
    results = {} if modes & {"empty", "sample"} else report.results
    built = {uid: result for uid, result in results.items() if is_table(uid) and result.status == "success"}
    details = {
        uid: {"unique_id": uid, "rows_affected": result.rows_affected, "execution_time": result.execution_time}
        | {"completed_at": result.completed_at}
        for uid, result in built.items()
    }
    events = context["outlet_events"]
    for outlet in operator.outlets:
        if isinstance(outlet, Asset) and (uid := unquote(outlet.name.rpartition("/")[2])) in built:
            events[outlet].extra.update(details[uid])

    for uid in getattr(operator, "announced", ()):
        full, origins = dbt_asset(operator.profile_config, uid), {}
        if result := built.get(uid):
            address = None
            if uri := assets.table_uri(report.target, result.database, result.schema, result.alias):
                try:
                    events[_alias(operator)].add(address := Asset(uri), extra=details[uid])
                except ValueError as error:
                    operator.log.warning("Airflow refuses %s as an asset, so it gets no event: %s", uri, error)
            relation = ".".join(filter(None, (result.database, result.schema, result.alias)))
            origin = Origin(relation, assets.namespace_of(report.target), operator.dag_id, full.name)
            short = (asset_name(each, uid, short=True) for each in (operator.profile_config, operator.dag_profile))
            names = () if "defer" in modes else {full.name, *short}
            origins = {name: found for name in names if (found := _origin(operator, context, name, origin, address))}
        if full.name in origins:
            events[full].extra.update(origins.pop(full.name))
        elif full in operator.outlets:
            operator.outlets.remove(full)  # Airflow announces every outlet of a green task
        for name, extra in origins.items():
            if Asset(name) not in operator.outlets:
                events[_alias(operator)].add(Asset(name), extra=details[uid] | extra)


def _origin(
    operator: Any, context: Mapping[str, Any], name: str, built: Origin, address: Asset | None
) -> dict[str, Any] | None:
    conf = {key for key, value in (context["dag_run"].conf or {}).items() if value}
    earlier = latest_events(context, Asset(name), _EVENTS)
    last = next(filter(None, (_read_origin(event.extra) for event in earlier)), None)

    def has_sent(events: list[Any]) -> bool:
        return any(event.source_dag_id == operator.dag_id for event in events)

    def may_take() -> bool:
        # Vars may have moved the table. But a DAG that is always given some must get its names too.
        if "vars" in conf and not has_sent(latest_events(context, address, _EVENTS) if address else earlier):
            return False
        # Events from release 0.2 name no relation. A DAG that sent them goes on.
        if name == built.owner_asset or has_sent(earlier):
            return True
        own = operator.profile_config
        return name.startswith(asset_name(own, "")) and not _overrides_connection(own)

    if origin := assets.next_origin(name, built, last, may_take=may_take, may_move=not conf):
        return msgspec.structs.asdict(origin)
    (operator.log.warning if name == built.owner_asset else operator.log.info)(
        "The asset %s gets no event, as it %s. To give it to this table, create an event for it with the extra %s.",
        name,
        f"stands for {last.relation}, of the DAG {last.owner_dag_id}" if last else "may stand for another table",
        msgspec.json.encode({"relation": built.relation}).decode(),
    )
    return None


def _read_origin(extra: object) -> Origin | None:
    try:
        return msgspec.convert(extra, Origin)
    except msgspec.ValidationError:  # anyone may send an event
        return None


def _overrides_connection(own: ProfileConfig) -> bool:
    """Whether the connection or Secret has a schema of its own, and this profile may build elsewhere."""
    if own.conn_id is None:
        return True
    others = {key: value for key, value in own.profile_args.items() if key not in assets.LOCATION_KEYS}
    try:
        bare = _outputs(own.model_copy(update={"profile_args": others, "target_name": assets.DEFAULT_TARGET}))
    except ProfileError:  # it needs the DAG to name one
        return False
    return any(key in bare[assets.DEFAULT_TARGET] for key in assets.SCHEMA_KEYS) and bare != _outputs(own)


def _outputs(config: ProfileConfig) -> Any:
    profile = load_profile(config)
    return yaml.safe_load(profile.files["profiles.yml"])[profile.name]["outputs"]


def _alias(operator: Any) -> AssetAlias:
    """Named as Cosmos names it: the DAG, the innermost group and the task."""
    return AssetAlias(quote("__".join([operator.dag_id, *operator.task_id.split(".")[-2:]])))
