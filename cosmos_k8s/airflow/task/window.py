"""The stretch of time that a backfill run stands for, which its microbatch models rebuild.

A run's interval may be empty, or shorter than its schedule's period. So the window reaches to where the next run's
begins, and the scheduler's own timetable says where that is.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import pendulum

from cosmos_k8s.airflow.compat.timetables import later_runs
from cosmos_k8s.errors import ConfigError


class UnknownWindow(ConfigError):
    """It matters only to a task that builds a microbatch model."""


def backfill_window(context: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return None for any other run: that keeps dbt's own `begin` and `lookback`."""
    dag, run = context["dag"], context["dag_run"]
    if run.run_type != "backfill":
        return None
    start = run.data_interval_start or run.logical_date or run.run_after  # the last is a partition's date
    end, cause = run.data_interval_end or start, f"has no run after {_text(start)}"
    try:
        # A month or a day is added in the zone of the backfill's first date, which the run does not record.
        end = max(end, *(_next_start(dag.timetable, run, start, zone) for zone in ("UTC", dag.timezone)))
    except Exception as error:  # a timetable may be a user's code
        end, cause = start, f"cannot say when its next run is ({error!r})"
    if end <= start:
        raise UnknownWindow(
            f"The DAG's timetable {cause}, so this backfill run has no window for its microbatch models. Give "
            "event_time_start and event_time_end, in the run's conf or as arguments, or use a timetable with intervals."
        )
    return _text(start), _text(end)


def _next_start(timetable: Any, run: Any, start: datetime, zone: Any) -> datetime:
    """Return `start` if there is no next run."""
    moments = (start, run.data_interval_end or start, run.run_after)
    for later in later_runs(timetable, *(pendulum.instance(moment).in_timezone(zone) for moment in moments)):
        begins: datetime = later.data_interval.start if later.data_interval else later.run_after
        # A manual run that a backfill has taken over keeps its interval, which lies before its logical date.
        if begins > (run.logical_date or start):
            return begins
    return start


def _text(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S")
