"""Where dbt would begin a microbatch model's batches, worked out before anything runs."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta, timezone
from typing import Any

from cosmos_k8s.protocol.requests import Invocation
from cosmos_k8s.runtime.dbt import flags

_TRUE = ("1", "true", "t", "yes", "y", "on")
WithTables = Callable[[list[Any]], set[str]]  # asks the warehouse which of these models have their table


def is_microbatch(node: Any) -> bool:
    kind = (getattr(node.config, key, None) for key in ("materialized", "incremental_strategy"))
    return node.resource_type == "model" and tuple(kind) == ("incremental", "microbatch")


def windows(nodes: Iterable[Any], invocation: Invocation, now: str | None, with_tables: WithTables) -> dict[str, str]:
    """Return each start as ISO text in UTC, which sorts by time. A sample's window is left to dbt."""
    models = [node for node in nodes if is_microbatch(node)]
    if not models or flags.value(invocation, "SAMPLE", "--sample"):
        return {}
    start = flags.value(invocation, "EVENT_TIME_START", "--event-time-start")
    full_refresh = flags.value(invocation, "FULL_REFRESH", "--full-refresh", "-f").lower() in _TRUE
    built = set() if start else with_tables(models)
    # A batch that begins at this very moment is not yet due.
    latest = (datetime.fromisoformat(now) if now else datetime.now(timezone.utc)) - timedelta(microseconds=1)

    def begins(model: Any) -> datetime:
        config = model.config
        if model.unique_id in built and not (full_refresh if config.full_refresh is None else config.full_refresh):
            return _batch(latest, config.batch_size, config.lookback)
        return _batch(datetime.fromisoformat(start or str(config.begin).removesuffix("Z")), config.batch_size)

    return {model.unique_id: begins(model).isoformat() for model in models}


def _batch(moment: datetime, size: str, back: int = 0) -> datetime:
    """The start of the batch that holds this moment, or of an earlier one."""
    hour = datetime(*moment.timetuple()[:4], tzinfo=timezone.utc)
    if size in ("hour", "day"):
        return hour - timedelta(hours=back) if size == "hour" else hour.replace(hour=0) - timedelta(days=back)
    year, month = divmod(hour.year * 12 + hour.month - 1 - back, 12) if size == "month" else (hour.year - back, 0)
    return datetime(year, month + 1, 1, tzinfo=timezone.utc)
