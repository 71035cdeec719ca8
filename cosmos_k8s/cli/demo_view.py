"""What the demo shows: each task as it ends, then each model's status, rows and time."""

import time
from collections import Counter
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from cosmos_k8s.graph.nodes import TEST_TYPES
from cosmos_k8s.image.programs import tail
from cosmos_k8s.sandbox.api import ENDED, DagRun
from cosmos_k8s.sandbox.serverless import ServerlessRun
from cosmos_k8s.sandbox.system import Say

COLOURS = {"success": "green", "pass": "green", "warn": "yellow", "skipped": "yellow", "upstream_failed": "yellow"}


def follow(run: DagRun | ServerlessRun, console: Console, say: Say) -> None:
    """Return when the run has ended."""
    reported: set[str] = set()
    with console.status("Waiting for the scheduler") as status:
        while True:
            finished = run.state in ENDED
            tasks = run.tasks()
            for task_id, task in sorted(tasks.items(), key=lambda item: item[1]["end_date"] or ""):
                if task["state"] in ENDED and task_id not in reported:
                    reported.add(task_id)
                    say(f"[{len(reported)}/{len(tasks)}] {task_id}: {task['state']}")
            if finished:
                return
            running = [task_id for task_id, task in tasks.items() if task["state"] == "running"]
            status.update(Text(f"Running {', '.join(running)}" if running else "Waiting for the scheduler"))
            time.sleep(1)


def result_table(tasks: dict[str, dict[str, Any]], summaries: dict[str, Any]) -> Table:
    """One row for each node that is not a test, and one for each task that has no such result."""
    numbers = (Column(title, justify="right") for title in ("Rows", "dbt s", "Task s"))
    table = Table(Column("Node", overflow="fold"), "Kind", "Status", "Tests", *numbers, box=None)
    for task_id, task in sorted(tasks.items(), key=lambda item: item[1]["start_date"] or "never"):
        results = [(*result["unique_id"].split(".", 2), result) for result in summaries[task_id].get("results", ())]
        tests = Counter(result["status"] for kind, _, _, result in results if kind in TEST_TYPES)
        nodes = [(name, kind, result) for kind, _, name, result in results if kind not in (*TEST_TYPES, "operation")]
        for name, kind, result in nodes or [(task_id, "task", {"status": task["state"] or "not run"})]:
            rows, seconds = result.get("rows_affected"), result.get("execution_time")
            table.add_row(
                Text(name),
                kind,
                Text(result["status"], style=COLOURS.get(result["status"], "red")),
                ", ".join(f"{count} {status}" for status, count in sorted(tests.items())),
                "" if rows is None else str(rows),
                "" if seconds is None else f"{seconds:.2f}",
                f"{task['duration']:.1f}" if task["duration"] else "",
            )
    return table


def print_outcome(run: DagRun | ServerlessRun, console: Console) -> bool:
    """Print the results and the cause of each failure. Return whether the run succeeded."""
    tasks = run.tasks()
    summaries = {task_id: run.xcom(task_id) or {} for task_id in tasks}
    console.print("", result_table(tasks, summaries), "")
    for task_id, task in tasks.items():
        if task["state"] == "failed":
            failure = summaries[task_id].get("failure")
            console.print(f"{task_id} failed:", style="bold red")
            console.print(failure["message"] if failure else tail(run.log(task_id)), "", soft_wrap=True)
    succeeded = run.state == "success"
    console.print(f"The DAG run {'succeeded' if succeeded else 'failed'}.", style="green" if succeeded else "red")
    return succeeded
