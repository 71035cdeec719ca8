"""Bends dbt's own tasks to a job, where dbt has no flag for it. Every reach into dbt's internals is in this file.

dbt cannot select by unique id, leave out project hooks, or run the hooks alone. Its parsing, its cache check and the
way it runs a node are left as they are. The changes last for the life of the process, which serves one job.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any

from dbt import tracking
from dbt.adapters.contracts.connection import DEFAULT_QUERY_COMMENT
from dbt.artifacts.schemas.results import RunStatus, TestStatus, TimingInfo
from dbt.artifacts.schemas.run import RunResult
from dbt.compilation import Linker
from dbt.graph import Graph, NodeSelector, parse_difference
from dbt.materializations.incremental.microbatch import MicrobatchBuilder
from dbt.parser.manifest import ManifestLoader
from dbt.task.base import ConfiguredTask
from dbt.task.build import BuildTask
from dbt.task.run import MicrobatchBatchRunner, RunTask
from dbt.task.runnable import GraphRunnableTask
from dbt_common import behavior_flags, invocation

from cosmos_k8s.protocol.requests import Job, Survey
from cosmos_k8s.runtime.dbt import checks
from cosmos_k8s.runtime.dbt.recorder import Recorder
from cosmos_k8s.runtime.dbt.selection import Project, take_survey

_HOOKS = {"prepare": ("on-run-start",), "finish": ("on-run-end",)}


class Steering:
    def __init__(self, job: Job, recorder: Recorder) -> None:
        self.nodes: set[str] | None = None  # of the next invocation; None leaves the choice to dbt
        self.aside = job.role == "files"  # the next invocation has no hooks, and its results are not the job's
        self.unmeasured: list[str] = []
        self._job = job
        self._recorder = recorder
        self._windows = dict(job.windows)
        self._idle = job.role in _HOOKS  # runs hooks and no node
        self._started = False

        wrap(ManifestLoader, "load", self._load)
        wrap(NodeSelector, "select_nodes", self._select)
        wrap(GraphRunnableTask, "execute_nodes", self._execute)
        wrap(GraphRunnableTask, "_handle_result", self._handle_result)
        wrap(RunTask, "get_hooks_by_type", self._hooks)
        wrap(MicrobatchBuilder, "build_start_time", self._batch_start)
        wrap(MicrobatchBuilder, "build_end_time", self._batch_end)
        # With one thread, dbt 1.10 waits for ever for batches that it has queued behind their own model.
        wrap(
            MicrobatchBatchRunner, "should_run_in_parallel", lambda may, batch: batch.config.threads > 1 and may(batch)
        )
        behavior_flags.BehaviorFlagRendered._default_source = staticmethod(_flag_owner)
        if job.dry:
            GraphRunnableTask.create_schemas = lambda task, adapter, schemas: adapter.debug_query()
        if job.role != "command":
            wrap(ConfiguredTask, "compile_manifest", self._link)
            wrap(BuildTask, "compile_manifest", self._link)

    def _load(self, original: Any, loader: Any) -> Any:
        config = loader.root_project
        if self._job.invocation_id and self._job.now:
            invocation._INVOCATION_ID = self._job.invocation_id
            tracking.active_user.run_started_at = datetime.fromisoformat(self._job.now)
        self._recorder.connecting(config.credentials)
        if config.query_comment and config.query_comment.comment == DEFAULT_QUERY_COMMENT:
            ids = {key: re.sub(r"[^\w.:+~-]", "_", value) for key, value in self._job.trace.items()}
            update = f"{{%- do comment_dict.update({json.dumps(ids)}) -%}}{{{{ return("
            config.query_comment.comment = DEFAULT_QUERY_COMMENT.replace("{{ return(", update)
        manifest = original(loader)
        self._recorder.parsed(
            manifest, config.credentials, in_full=not (loader.skip_parsing or loader.partially_parsing)
        )
        checks.check_job(self._job, checks.graph_nodes(manifest), checks.fingerprint(manifest))
        return manifest

    def _link(self, original: Any, task: Any) -> None:
        """Link no more than the job needs. The DAG holds the edges from tests, which take dbt quadratic time."""
        task.compiler.initialize()
        linker = Linker()
        if self.nodes is None:
            linker.link_graph(task.manifest)
        else:
            known = checks.graph_nodes(task.manifest)
            pending, linked = list(self.nodes), set(self.nodes)
            while pending:
                node = known[pending.pop()]
                linker.link_node(node, task.manifest)
                parents = {uid for uid in node.depends_on_nodes if uid in known} - linked
                pending += parents
                linked |= parents
        task.graph = Graph(linker.graph)

    def _select(self, original: Any, selector: Any, spec: Any, **options: Any) -> tuple[set[str], set[str]]:
        if self.nodes is None and self._job.survey:
            self.nodes = self._survey(self._job.survey, selector, partial(original, selector), spec)
        chosen = original(selector, spec, **options)[0] if self.nodes is None else self.nodes
        left = chosen.difference(self._job.done, self._recorder.good)
        if self._job.role in _HOOKS or not (self._job.done or self._recorder.good):
            return chosen, set()
        # With nothing selected dbt would not run the hooks, and one of those may be what failed.
        if not any(not selector.manifest.expect(uid).is_ephemeral_model for uid in selector.filter_selection(left)):
            self._idle = True
            return chosen, set()
        self._idle = False
        return left, set()

    def _survey(self, survey: Survey, selector: Any, select: Callable[..., Any], spec: Any) -> set[str]:
        def ask(include: list[str], exclude: list[str]) -> set[str]:
            return set(select(parse_difference(include or None, exclude or None), warn_on_no_nodes=False)[0])

        nodes, descendants = checks.graph_nodes(selector.manifest), selector.full_graph.select_children
        project = Project(nodes, self._recorder.address, select(spec)[0], ask, descendants, self.unmeasured)
        record = take_survey(self._job, survey, project)
        self._recorder.journal.write("survey", **record)
        self._started = not record["builds"]  # as under dbt, a run of nothing has no hooks
        chosen = set(self._job.nodes)
        return chosen.intersection(record["selected"] or chosen) if record["builds"] else chosen

    def _hooks(self, original: Any, task: Any, hook_type: str) -> Any:
        wanted = _HOOKS.get(self._job.role, ("on-run-start", "on-run-end")) if self._job.hooks else ()
        if self.aside or hook_type not in wanted or (hook_type == "on-run-start" and self._started):
            return []
        return original(task, hook_type)

    def _execute(self, original: Any, task: Any) -> Any:
        if self.aside:
            return original(task)
        for hook in task.node_results:
            self._recorder.result(hook)
        if self._recorder.errors:  # before 1.12, dbt builds on after a failed on-run-start
            return task.node_results
        self._started = True
        if self._job.role == "finish":
            nodes = checks.graph_nodes(task.manifest) | task.manifest.exposures | task.manifest.saved_queries
            return list(_revive((each for each in self._job.results if each["unique_id"] in nodes), nodes))
        if self._idle:
            return []
        unit_tests = getattr(task, "model_to_unit_test_map", {})
        selected = [node.unique_id for node in task._flattened_nodes if not node.is_ephemeral_model]
        self._recorder.journal.write("selected", nodes=selected + [t for m in selected for t in unit_tests.get(m, ())])
        return original(task)

    def _handle_result(self, original: Any, task: Any, result: Any) -> None:
        original(task, result)
        if not self.aside:
            self._recorder.result(result)

    def _batch_end(self, original: Any, builder: Any) -> Any:
        if self._job.now:
            builder.default_end_time = datetime.fromisoformat(self._job.now)
        return original(builder)

    def _batch_start(self, original: Any, builder: Any, checkpoint: Any) -> Any:
        """Start where the failed try did. With the table already made, dbt would only look back a little."""
        uid, start = builder.model.unique_id, original(builder, checkpoint)
        if uid in self._windows:
            start = min(start, datetime.fromisoformat(self._windows[uid]))
        self._windows[uid] = start.isoformat()
        self._recorder.journal.write("window", node=uid, start=self._windows[uid])
        return start


def wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Replace a method with one that takes the original as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: replacement(original, *args, **kwargs))


def _flag_owner() -> str:
    """The module that defines a behaviour flag. dbt finds the same by resolving the path of every loaded module."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals["__name__"] == behavior_flags.__name__:
        frame = frame.f_back
    return str(frame.f_globals["__name__"])


def _revive(summaries: Iterable[dict[str, Any]], nodes: dict[str, Any]) -> Iterable[Any]:
    """Make dbt's own result objects from the summaries that the run's tasks left."""
    for summary in summaries:
        node = nodes[summary["unique_id"]]
        times = [summary.get(key) for key in ("started_at", "completed_at")]
        timing = [datetime.fromisoformat(time).replace(tzinfo=None) for time in times if time]
        yield RunResult(
            node=node,
            status=(TestStatus if node.resource_type in ("test", "unit_test") else RunStatus)(summary["status"]),
            thread_id="pod",
            timing=[TimingInfo("execute", *timing)] if timing else [],
            execution_time=summary.get("execution_time", 0),
            adapter_response=summary.get("adapter_response", {}),
            message=summary.get("message"),
            failures=summary.get("failures"),
        )
