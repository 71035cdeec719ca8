"""Asks a timetable for its runs, as the scheduler does. The SDK's own timetables only hold their arguments."""

from collections.abc import Iterator
from typing import Any

_MOST_RUNS = 1000  # only so that a timetable which never advances cannot hang a task


def later_runs(timetable: Any, start: Any, end: Any, run_after: Any) -> Iterator[Any]:
    """Yield the DagRunInfo of each run after the one with these times."""
    from airflow.timetables.base import DagRunInfo, TimeRestriction

    if not hasattr(timetable, "next_dagrun_info"):
        from airflow.serialization.encoders import coerce_to_core_timetable  # private; the caller reports its absence

        timetable = coerce_to_core_timetable(timetable)
    last: Any = DagRunInfo.interval(start, end)._replace(run_after=run_after)
    restriction = TimeRestriction(earliest=start, latest=None, catchup=True)
    for _ in range(_MOST_RUNS):
        if hasattr(timetable, "next_dagrun_info_v2"):
            last = timetable.next_dagrun_info_v2(last_dagrun_info=last, restriction=restriction)
        else:
            last = timetable.next_dagrun_info(last_automated_data_interval=last.data_interval, restriction=restriction)
        if last is None:
            return
        yield last
