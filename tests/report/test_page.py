import random
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from cosmos_k8s.execution.results import NodeResult
from cosmos_k8s.report.page import render_page
from cosmos_k8s.report.sizing import MEBIBYTE, advise
from cosmos_k8s.report.timeline import RunRecord, TaskRecord, Timeline, Usage
from cosmos_k8s.settings.config import ExecutionConfig, ProfileConfig
from cosmos_k8s.settings.layers import Settings


def at(seconds):
    return datetime(2024, 1, 31, tzinfo=UTC) + timedelta(seconds=seconds)


def usage(memory=150, asked=384, limit=None, cpu=0.2, seconds=5, shared=False):
    limits = {"memory": limit * MEBIBYTE} if limit else {}
    return Usage(memory * MEBIBYTE, cpu, seconds, {"memory": asked * MEBIBYTE, "cpu": 0.25}, limits, shared)


def task(name, start, end, sql=None, upstream=(), **fields):
    times = {"started_at": at(sql[0]).isoformat(), "completed_at": at(sql[1]).isoformat()} if sql else {}
    result = NodeResult(unique_id=f"model.shop.{name}", status="success", execution_time=end - start, **times)
    usual = {"state": "success", "results": [result], "usage": usage()}
    return TaskRecord(name, upstream=upstream, started=at(start), ended=at(end), **usual | fields)


def run(*tasks):
    return RunRecord("shop", "manual", "success", at(0), max(each.ended or at(0) for each in tasks), tasks)


def many(count):
    choose, tasks = random.Random(0), []
    for n in range(count):
        parents = choose.sample(tasks[-200:], min(n, 2))
        start = max([n / 2, *((each.ended - at(0)).total_seconds() for each in parents)]) + choose.random()
        end = start + 3 + choose.expovariate(0.2)
        tasks.append(task(f"m{n}", start, end, (start + 2.5, end - 0.3), [each.task_id for each in parents]))
    return run(*tasks)


def test_a_tasks_time_is_split_and_the_path_follows_the_parent_that_ended_last():
    timeline = Timeline(
        run(
            task("long", 1, 9),
            task("late", 8, 10),
            task("aside", 0, 15),
            task("join", 12, 20, (15, 19), ["long", "late"]),
        )
    )
    assert [span.task.task_id for span in timeline.critical_path] == ["late", "join"]
    assert timeline.spans[-1].phases == [("waiting", 10, 2), ("start", 12, 3), ("sql", 15, 4), ("other", 19, 1)]


@pytest.mark.parametrize(("sql", "marks"), [((1, 2), (20, 20)), ((8, 30), (10, 20))])
def test_an_earlier_try_or_a_wrong_clock_keeps_a_bar_inside_its_task(sql, marks):
    assert Timeline(run(task("m", 10, 20, sql))).spans[0].marks == (0, 10, *marks, 20)


@pytest.mark.parametrize(
    ("used", "failure", "expected"),
    [
        (usage(), None, None),
        (usage(cpu=0.9), None, None),
        (usage(asked=4096, shared=True), None, None),
        (usage(asked=4096), "sql_error", None),
        (usage(asked=4096), None, {"requests": {"memory": "256Mi"}}),
        (usage(cpu=0.9, seconds=60), None, {"requests": {"cpu": "1200m"}}),
        (usage(900, limit=1024), None, {"requests": {"memory": "1216Mi"}, "limits": {"memory": "1216Mi"}}),
        (usage(limit=512), "out_of_memory", {"requests": {"memory": "1024Mi"}, "limits": {"memory": "1024Mi"}}),
    ],
)
def test_resources_are_proposed_only_where_they_differ_much_and_can_be_pasted(used, failure, expected):
    advice = advise(task("m", 0, 1, usage=used, failure=failure and {"kind": failure}))
    assert bool(advice) == bool(expected)
    if advice:
        settings = Settings({}, ExecutionConfig(), ProfileConfig(conn_id="warehouse"), ["container_resources"])
        meta = yaml.safe_load(advice.setting)["meta"]["cosmos"]
        resources = settings.for_node("m", meta).arguments["container_resources"]
        assert (resources.requests, resources.limits) == (expected["requests"], expected.get("limits"))


def test_failures_come_before_warnings_and_all_text_stays_text():
    text = "\"'><script>{{ 1 + 1 }}</style>"
    warning = NodeResult(unique_id=f"test.shop.{text}", name=text, status="warn", message=f"first {text}")
    failure = {"kind": "sql_error", "message": f"second {text}"}
    page = render_page(
        run(
            task("a", 0, 1, results=[warning], store_error=text),
            task(text, 1, 2, state="failed", failure=failure, description=text),
            TaskRecord("never", "upstream_failed"),
        )
    )
    assert page.startswith("<!doctype html>")
    assert page.index("second ") < page.index("first ")
    assert ("<script" in page, page.count("</style>"), "{{ 1 + 1 }}" in page) == (False, 1, True)


def test_a_large_run_is_folded_and_loses_no_model():
    page = render_page(many(2000))
    assert "1,975 more" in page
    assert all(f"<td>m{n} <small>" in page for n in range(0, 2000, 97))


def test_a_run_that_has_not_started_renders():
    assert "1 not started" in render_page(run(TaskRecord("m", None)))
