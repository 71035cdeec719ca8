"""The stretch of time that a backfill run stands for, which its microbatch models rebuild."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from croniter import croniter


def backfill_window(context: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return None for any other run: that keeps dbt's own `begin` and `lookback`."""
    run = context["dag_run"]
    if run.run_type != "backfill":
        return None
    start = run.data_interval_start or run.logical_date
    end = run.data_interval_end
    if not end or end <= start:
        end = _next_run(context["dag"], start)
    return _text(start), _text(end)


def _next_run(dag: Any, start: datetime) -> datetime:
    """A cron run's interval is empty. Reaching to the next run leaves no batch out of a backfill's range."""
    if isinstance(expression := getattr(dag.timetable, "expression", None), str):
        zone = getattr(dag.timetable, "timezone", None)
        local = start.astimezone(dag.timezone if zone is None or isinstance(zone, str) else zone)
        following: datetime = croniter(expression, local).get_next(datetime)
        return following
    return start + getattr(dag.timetable, "delta", timedelta(seconds=1))  # dbt widens it to a whole batch


def _text(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S")
