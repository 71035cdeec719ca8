"""A backfill's windows, held to the runs that the scheduler makes from the serialized DAG."""

from datetime import UTC, datetime, timedelta
from importlib import import_module
from itertools import pairwise
from types import SimpleNamespace

import pendulum
import pytest
from airflow import sdk
from airflow.serialization import serialized_objects
from airflow.timetables.base import DagRunInfo, Timetable
from dateutil.relativedelta import relativedelta

from cosmos_k8s.airflow.task.window import backfill_window
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.sandbox.serverless import ServerlessRun

ZONE = "America/New_York"  # its clocks change on 10 March and 3 November
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
EVENTS = [pendulum.datetime(2024, month, day) for month, day in ((3, 9), (1, 5), (3, 8), (7, 1), (12, 30))]
ASSETS = [sdk.Asset("raw")]
SCHEDULES = {
    "preset": lambda _: "@weekly",
    "cron": lambda _: "0 0 * * 1-5",
    "timedelta": lambda _: 3 * DAY,
    "relativedelta": lambda _: relativedelta(months=1),
    "an hour that is skipped": lambda t: t.CronTriggerTimetable("30 2 * * 0", timezone=ZONE),
    "an hour that comes twice": lambda t: t.CronTriggerTimetable("30 1 * * 0", timezone=ZONE),
    "hourly as clocks change": lambda t: t.CronTriggerTimetable("0 * 3,10 3,11 *", timezone=ZONE),
    "a zone by name": lambda t: t.CronTriggerTimetable("0 0 * * 1", timezone="Asia/Tokyo"),
    "short interval": lambda t: t.CronTriggerTimetable("@weekly", timezone=ZONE, interval=HOUR),
    "long interval": lambda t: t.CronTriggerTimetable("@weekly", timezone=ZONE, interval=relativedelta(months=1)),
    "several crons": lambda t: t.MultipleCronTriggerTimetable("0 6 * * 1", "0 18 15 * *", timezone=ZONE),
    "several, interval": lambda t: t.MultipleCronTriggerTimetable("@weekly", "@monthly", timezone=ZONE, interval=HOUR),
    "delta": lambda t: t.DeltaTriggerTimetable(relativedelta(months=1)),
    "delta, interval": lambda t: t.DeltaTriggerTimetable(5 * DAY, interval=DAY),
    "cron intervals": lambda t: t.CronDataIntervalTimetable("@weekly", ZONE),
    "delta intervals": lambda t: t.DeltaDataIntervalTimetable(relativedelta(months=2)),
    "events": lambda t: t.EventsTimetable(EVENTS),
    "asset or time": lambda t: t.AssetOrTimeSchedule(timetable=SCHEDULES["several crons"](t), assets=ASSETS),
    "asset and time": lambda t: t.AssetAndTimeSchedule(timetable=SCHEDULES["events"](t), assets=ASSETS),
    "partitions": lambda t: t.CronPartitionTimetable("@weekly", timezone=ZONE),
    "earlier partitions": lambda t: t.CronPartitionTimetable("@monthly", timezone="Asia/Tokyo", run_offset=-2),
    "asset or partitions": lambda t: t.AssetOrTimeSchedule(timetable=SCHEDULES["partitions"](t), assets=ASSETS),
}
# `airflow dags test` makes only manual runs, so each task is told that its run is a backfill's.
LAST_EVENT = """
from airflow.timetables.events import EventsTimetable
import pendulum
from cosmos_k8s import *

def as_backfill(context, operator):
    context["dag_run"].run_type = "backfill"

given = dict(
    project_config=ProjectConfig("{project}"),
    profile_config=ProfileConfig(conn_id="duck", profile_args=dict(schema="main")),
    execution_config=ExecutionConfig(execution_mode="local", dbt_executable_path="{dbt}", invocation_mode="{mode}"),
)
schedule = EventsTimetable([pendulum.datetime(2024, 1, 1)])
dag = DbtDag("p", schedule=schedule, operator_args=dict(interceptors=[as_backfill]), **given)
for name in ("plain", "events"):
    DbtRunOperator(task_id="alone_" + name, dag=dag, select=name, interceptors=[as_backfill], **given)
"""


class Timetables:
    def __init__(self, *modules):
        self._modules = [import_module(name) for name in modules]

    def __getattr__(self, name):
        if not name[0].isupper():  # pytest asks too
            raise AttributeError(name)
        found = [getattr(module, name) for module in self._modules if hasattr(module, name)]
        return found[0] if found else pytest.skip(f"This Airflow has no {name} there.")


CORE = Timetables(*(f"airflow.timetables.{name}" for name in ("assets", "events", "interval", "trigger")))


def backfill(dag, start, end):
    serializer = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
    return list(serializer.from_dict(serializer.to_dict(dag)).iter_dagrun_infos_between(start, end))


def start_of(info):
    return info.data_interval.start if info.data_interval else info.partition_date


def window(dag, info, **changes):
    start, end = info.data_interval or (None, None)
    run = {"run_type": "backfill", "logical_date": start, "data_interval_start": start, "data_interval_end": end}
    run |= {name: getattr(info, name, None) for name in ("run_after", "partition_date", "partition_key")} | changes
    # As a task gets them: plain, and in UTC.
    run |= {name: datetime.fromtimestamp(at.timestamp(), UTC) for name, at in run.items() if isinstance(at, datetime)}
    found = backfill_window({"dag": dag, "dag_run": SimpleNamespace(**run)})
    return found and tuple(datetime.fromisoformat(text).replace(tzinfo=UTC) for text in found)


@pytest.mark.parametrize("timetables", [CORE, Timetables("airflow.sdk")], ids=["core", "sdk"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_each_window_reaches_the_next_runs(name, timetables):
    dag = sdk.DAG("shop", schedule=SCHEDULES[name](timetables), start_date=pendulum.datetime(2023, 1, 1))
    runs = backfill(dag, pendulum.datetime(2024, 1, 1), pendulum.datetime(2024, 12, 31))
    assert len(runs) > 2
    for run, following in pairwise(runs):
        own_end = run.data_interval.end if run.data_interval else start_of(run)
        assert window(dag, run) == (start_of(run), max(own_end, start_of(following)))


def test_a_month_that_the_backfill_counted_in_the_dags_zone_is_whole():
    first = pendulum.datetime(2024, 3, 1, tz="Europe/Berlin")  # still February in UTC
    dag = sdk.DAG("shop", schedule=CORE.DeltaTriggerTimetable(relativedelta(months=1)), start_date=first)
    for run, following in pairwise(backfill(dag, first, first.add(months=4))):
        assert window(dag, run)[1] >= start_of(following)


def test_a_run_that_was_first_triggered_by_hand_covers_the_date_it_now_stands_for():
    dag, day = sdk.DAG("shop", schedule=CORE.CronDataIntervalTimetable("@daily", "UTC")), EVENTS[0]
    assert window(dag, DagRunInfo.interval(day - DAY, day), logical_date=day) == (day - DAY, day + DAY)


class EveryOtherDay(Timetable):
    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        return DagRunInfo.exact(last_automated_data_interval.end + 2 * DAY)


def test_a_users_own_timetable_is_asked():
    dag, day = sdk.DAG("shop", schedule=EveryOtherDay()), EVENTS[0]
    assert window(dag, DagRunInfo.exact(day)) == (day, day + 2 * DAY)
    assert window(dag, DagRunInfo.exact(day), run_type="scheduled") is None


@pytest.mark.parametrize("schedule", [CORE.EventsTimetable(EVENTS), "@once", None, ASSETS], ids=str)
def test_with_no_next_run_only_an_interval_gives_a_window(schedule):
    dag, last = sdk.DAG("shop", schedule=schedule), max(EVENTS)
    assert window(dag, DagRunInfo.interval(last, last + DAY)) == (last, last + DAY)
    with pytest.raises(ConfigError, match=r"no run after 2024-12-30.*event_time_start and event_time_end"):
        window(dag, DagRunInfo.exact(last))


def test_an_airflow_that_cannot_give_the_schedulers_timetable_is_named(monkeypatch):
    dag = sdk.DAG("shop", schedule=SCHEDULES["short interval"](Timetables("airflow.sdk")))
    monkeypatch.delattr("airflow.serialization.encoders.coerce_to_core_timetable")
    with pytest.raises(ConfigError, match=r"cannot say when its next run is.*coerce_to_core_timetable"):
        window(dag, DagRunInfo.interval(EVENTS[0], EVENTS[0] + HOUR))


@pytest.mark.parametrize("mode", ["dbt_runner", "subprocess"])
def test_only_a_microbatch_model_is_refused_a_run_with_no_window(mode, tmp_path, monkeypatch, dbt_bin):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "p/models").mkdir(parents=True)
    (tmp_path / "p/dbt_project.yml").write_text("{name: p, profile: p}")
    (tmp_path / "p/models/plain.sql").write_text("select 1 as x")
    config = "materialized='incremental', incremental_strategy='microbatch', batch_size='day', begin='2024-12-29'"
    (tmp_path / "p/models/events.sql").write_text(f"{{{{ config({config}, event_time='at') }}}} select now() as at")
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/p.py").write_text(LAST_EVENT.format(project=tmp_path / "p", dbt=dbt_bin, mode=mode))
    run = ServerlessRun(tmp_path, "p", {"duck": {"conn_type": "duckdb", "host": str(tmp_path / "p.duckdb")}})
    run.process.wait(600)
    failed = {name for name, task in run.tasks().items() if task["state"] == "failed"}
    assert failed == {"events_model_build", "alone_events"}, run.log()
    assert {run.tasks()[name]["state"] for name in ("plain_model_build", "alone_plain")} == {"success"}
    for name in failed:
        assert "model.p.events cannot be built. The DAG's timetable has no run" in run.xcom(name)["failure"]["message"]
