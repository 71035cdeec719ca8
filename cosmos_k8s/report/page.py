"""A DAG run as one HTML page, which has no script and loads nothing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from cosmos_k8s.execution.results import NodeResult
from cosmos_k8s.execution.summary import describe_limits
from cosmos_k8s.report.sizing import advise, quantity
from cosmos_k8s.report.timeline import PHASES, RunRecord, Span, TaskRecord, Timeline

POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_TESTS = ("test", "unit_test")
_TONES = dict.fromkeys(("success", "pass"), "good") | dict.fromkeys(("warn", "up_for_retry"), "warn")
_TONES |= dict.fromkeys(("failed", "error", "fail", "runtime error", "partial success"), "bad")
# Airflow gives these a start and an end, though they did no work.
_IDLE = ("skipped", "upstream_failed", "removed")
_INSTANT = 0.01  # as an empty task takes


@dataclass(frozen=True)
class Problem:
    tone: str
    title: str
    kind: str
    message: str


def render_page(run: RunRecord) -> str:
    timeline = Timeline(run)
    nodes = [(task, result) for task in run.tasks for result in task.results]
    built = [(task, result) for task, result in nodes if result.kind not in (*_TESTS, "source", "operation")]
    path = [span for span in timeline.critical_path if span.seconds > _INSTANT]
    spans = [span for span in timeline.spans if span.task.state not in _IDLE and span.seconds > _INSTANT]
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters.update(duration=_duration, limits=describe_limits, name=_name, tone=lambda s: _TONES.get(s, "idle"))
    jinja.filters["share"] = lambda seconds: f"{100 * seconds / timeline.seconds:.2f}"
    jinja.globals.update(quantity=quantity, tests_of=_tests_of)
    return jinja.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8")).render(
        run=run,
        policy=POLICY,
        seconds=timeline.seconds,
        spans=spans,
        path=path,
        critical=set(path),
        path_phases=_totals(path),
        problems=sorted((each for task in run.tasks for each in _problems(task)), key=lambda each: each.tone),
        built=sorted(built, key=lambda pair: (pair[1].good, -pair[1].execution_time)),
        good=sum(result.good for _, result in built),
        rows=sum(result.rows_affected or 0 for _, result in built),
        tests=Counter(result.status for _, result in nodes if result.kind in _TESTS),
        sources=sorted((result for _, result in nodes if result.kind == "source"), key=lambda r: r.status == "pass"),
        advice=list(filter(None, map(advise, run.tasks))),
        states=Counter(task.state or "not started" for task in run.tasks),
        blocked=[task.label for task in run.tasks if task.state == "upstream_failed" and _leaf(task) != "done"],
    )


def _problems(task: TaskRecord) -> Iterator[Problem]:
    if task.failure:
        # A stale source may be waved through, and a retry may be on its way.
        tone = "bad" if task.state == "failed" else "warn"
        yield Problem(tone, task.label, task.failure["kind"].replace("_", " "), task.failure["message"])
    elif task.state == "failed":
        yield Problem("bad", task.label, "failed", "It left no results that say why; read its log.")
    for result in task.results:
        if result.status == "warn":
            late = f"Last loaded {_duration(result.age_seconds)} ago ({describe_limits(result)})."
            yield Problem("warn", _name(result), "warning", late if result.kind == "source" else result.message or "")
    if task.store_error:
        yield Problem("warn", task.label, "artifact store", task.store_error)


def _totals(spans: list[Span]) -> dict[str, float]:
    totals = dict.fromkeys(PHASES, 0.0)
    for name, _, seconds in (phase for span in spans for phase in span.phases):
        totals[name] += seconds
    return totals


def _tests_of(task: TaskRecord) -> list[tuple[str, int]]:
    return sorted(Counter(result.status for result in task.results if result.kind in _TESTS).items())


def _leaf(task: TaskRecord) -> str:
    return task.task_id.rpartition(".")[2]


def _name(result: NodeResult) -> str:
    return result.name if result.kind in _TESTS and result.name else result.unique_id.split(".", 2)[-1]


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 59.95:
        return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days} d {hours} h" if days else f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"
