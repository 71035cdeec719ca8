"""Passes on, unread, what one task's macros and results leave for another's. A project that needs none pays nothing."""

import logging
from collections.abc import Iterable
from typing import Any

from cosmos_k8s.airflow.task.dag_run import Context, RunLayout, Work, upstream_with_nodes
from cosmos_k8s.airflow.task.prepared import SELECTED, Prepared
from cosmos_k8s.execution.results import Report

log = logging.getLogger(__name__)

_FOR_CHILDREN = "dbt_graph"
_FOR_FINISH = "dbt_hook_context"
# A task repeats its ancestors' changes for its children. With no bound, XCom would grow with the square of the project.
_INHERITED_BYTES = 64 * 2**10


def inherited(context: Context, run: RunLayout, prepared: Prepared | None, task_id: str) -> dict[str, str]:
    """Return what each of a task's ancestors did to `graph`, parents first."""
    if not (prepared and prepared.run_context.read_by_children):
        return {}
    tasks = run.tasks_of_run(context, prepared)
    if prepared.narrowed:
        selected = set(run.from_prepare(context, SELECTED))
        tasks = {other: Work(tuple(selected.intersection(w.nodes)), w.upstream) for other, w in tasks.items()}
    parents = upstream_with_nodes(tasks, task_id)
    return _pull(context, prepared, _FOR_CHILDREN, (other for other in tasks if other in parents))


def leave(context: Context, prepared: Prepared | None, ancestors: dict[str, str], report: Report) -> None:
    if not prepared:
        return
    own, values = {uid: parts for uid, parts in report.contexts.items() if parts}, dict[str, Any]()
    if prepared.run_context.read_by_finish:
        values[_FOR_FINISH] = own
    if prepared.run_context.read_by_children:
        values[_FOR_CHILDREN] = _smallest(ancestors) | {uid: p["graph"] for uid, p in own.items() if "graph" in p}
    for key, value in values.items():
        if value:  # as pairs, since a database may reorder the keys of JSON
            context["ti"].xcom_push(key=key, value={prepared.invocation_id: [list(pair) for pair in value.items()]})


def for_end_hooks(
    context: Context, prepared: Prepared, task_ids: Iterable[str], results: list[dict[str, Any]]
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return these summaries with their results in full, and all that the tasks did to `graph`."""
    left = _pull(context, prepared, _FOR_FINISH, task_ids) if prepared.run_context.read_by_finish else {}
    full = [row | {"result": left.get(row["unique_id"], {}).get("result")} for row in results]
    return full, [parts["graph"] for parts in left.values() if "graph" in parts]


def _pull(context: Context, prepared: Prepared, key: str, task_ids: Iterable[str]) -> dict[str, Any]:
    """What was left before prepare was cleared has another invocation id."""
    values = (context["ti"].xcom_pull(task_ids=task_id, key=key) or {} for task_id in task_ids)
    return {uid: part for value in values for uid, part in value.get(prepared.invocation_id, ())}


def _smallest(changes: dict[str, str]) -> dict[str, str]:
    kept, size = dict(changes), sum(len(uid) + len(change) for uid, change in changes.items())
    for uid in sorted(changes, key=lambda uid: -len(changes[uid])):
        if size <= _INHERITED_BYTES:
            break
        size -= len(uid) + len(kept.pop(uid))
    if dropped := sorted(changes.keys() - kept):
        log.warning("What %s put in `graph` is too much to pass further down; on-run-end gets it.", ", ".join(dropped))
    return kept
