"""Bends dbt's own tasks to a job, where dbt has no flag for it. internals.py checks the names that it replaces.

dbt cannot select by unique id, leave out project hooks, or run the hooks alone. Its parsing, its cache check and the
way it runs a node are left as they are. The changes last for the life of the process, which serves one job.
"""

import json
import re
import sys
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from dbt import tracking
from dbt.adapters.contracts.connection import DEFAULT_QUERY_COMMENT
from dbt.adapters.factory import get_adapter
from dbt.compilation import Linker
from dbt.graph import Graph, NodeSelector, parse_difference
from dbt.materializations.incremental.microbatch import MicrobatchBuilder
from dbt.parser.manifest import ManifestLoader
from dbt.task.base import ConfiguredTask
from dbt.task.build import BuildTask
from dbt.task.run import MicrobatchBatchRunner, RunTask
from dbt.task.runnable import GraphRunnableTask
from dbt_common import behavior_flags, invocation

from cosmos_k8s.protocol.records import Selected, Window
from cosmos_k8s.protocol.requests import (
    BuildNodes,
    ExportFiles,
    Finish,
    ListRelations,
    Prepare,
    Request,
    Resumable,
    RunCommand,
)
from cosmos_k8s.runtime.dbt import cancel, checks
from cosmos_k8s.runtime.dbt.recorder import Recorder
from cosmos_k8s.runtime.dbt.selection import Project, describe, resolve
from cosmos_k8s.runtime.dbt.values import Values


class Patches:
    def __init__(self, request: Request, recorder: Recorder) -> None:
        self.nodes: set[str] | None = None  # of the next invocation; None leaves the choice to dbt
        self.unrecorded = isinstance(request, ExportFiles)  # the next invocation has no hooks and gives no results
        self.unmeasured: list[str] = []
        self._request, self._invocation = request, request.invocation
        self._recorder = recorder
        self._windows = dict(request.windows) if isinstance(request, Resumable) else {}
        self._idle = not isinstance(request, Resumable)  # runs hooks and no node
        self._started = False

        wrap(ManifestLoader, "load", self._load)
        wrap(GraphRunnableTask, "get_selection_spec", self._choose)
        wrap(NodeSelector, "select_nodes", _select)
        wrap(GraphRunnableTask, "execute_nodes", self._execute)
        wrap(GraphRunnableTask, "call_runner", self._call_runner)
        wrap(GraphRunnableTask, "_handle_result", self._handle_result)
        wrap(RunTask, "get_hooks_by_type", self._hooks)
        wrap(RunTask, "safe_run_hooks", self._run_hooks)
        wrap(MicrobatchBuilder, "build_start_time", self._batch_start)
        wrap(MicrobatchBuilder, "build_end_time", self._batch_end)
        # With one thread, dbt 1.10 waits for ever for batches that it has queued behind their own model.
        wrap(
            MicrobatchBatchRunner, "should_run_in_parallel", lambda may, batch: batch.config.threads > 1 and may(batch)
        )
        behavior_flags.BehaviorFlagRendered._default_source = staticmethod(_flag_owner)
        if isinstance(request, ListRelations):
            GraphRunnableTask.create_schemas = lambda *_: None
        elif isinstance(request, Prepare) and request.login_only:
            GraphRunnableTask.create_schemas = lambda task, adapter, schemas: adapter.debug_query()
        if not isinstance(request, RunCommand):
            wrap(ConfiguredTask, "compile_manifest", self._link)
            wrap(BuildTask, "compile_manifest", self._link)

    def _load(self, original: Any, loader: Any) -> Any:
        config = loader.root_project
        if self._invocation.invocation_id and self._invocation.now:
            invocation._INVOCATION_ID = self._invocation.invocation_id
            tracking.active_user.run_started_at = datetime.fromisoformat(self._invocation.now)
        self._recorder.connecting(config.credentials)
        cancel.end_leftovers(config.credentials.type, get_adapter(config))
        if config.query_comment and config.query_comment.comment == DEFAULT_QUERY_COMMENT:
            ids = {key: re.sub(r"[^\w.:+~-]", "_", value) for key, value in self._invocation.trace.items()}
            update = f"{{%- do comment_dict.update({json.dumps(ids)}) -%}}{{{{ return("
            config.query_comment.comment = DEFAULT_QUERY_COMMENT.replace("{{ return(", update)
        manifest = original(loader)
        self._recorder.parsed(
            manifest, config.credentials, in_full=not (loader.skip_parsing or loader.partially_parsing)
        )
        checks.check_request(self._request, checks.graph_nodes(manifest), checks.fingerprint(manifest))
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

    def _choose(self, original: Any, task: Any) -> Any:
        """Return the unique ids to run in place of dbt's criteria, where the request decides them."""
        request, selector = self._request, task.get_node_selector()
        if self.nodes is None and isinstance(request, Prepare | ListRelations):
            self.nodes = self._resolve(request, task, selector, original(task))
        if not (isinstance(request, Resumable) and (request.done or self._recorder.good)):
            return original(task) if self.nodes is None else self.nodes
        chosen: set[str] = selector.get_selected(original(task)) if self.nodes is None else self.nodes
        if self.nodes is None:
            self._recorder.context.select(task, chosen)
        left = chosen.difference(request.done, self._recorder.good)
        # With nothing selected dbt would not run the hooks, and one of those may be what failed.
        self._idle = all(task.manifest.expect(uid).is_ephemeral_model for uid in selector.filter_selection(left))
        return chosen if self._idle else left

    def _resolve(self, request: Prepare | ListRelations, task: Any, selector: Any, spec: Any) -> set[str]:
        def ask(include: list[str], exclude: list[str], warn: bool) -> set[str]:
            criteria = parse_difference(include or None, exclude or None)
            for term in criteria.components[0].components:
                term.expect_exists &= warn
            return set(selector.select_nodes(criteria)[0])

        def with_tables(models: list[Any]) -> set[str]:
            with (adapter := get_adapter(task.config)).connection_named("master"):
                found = {m.unique_id: adapter.get_relation(m.database, m.schema, m.identifier) for m in models}
            return {uid for uid, relation in found.items() if relation and relation.type == "table"}

        recorder, nodes = self._recorder, checks.graph_nodes(task.manifest)
        listed, below = selector.select_nodes(spec)[0], selector.full_graph.select_children
        project = Project(nodes, recorder.address, listed, ask, below, self.unmeasured, recorder.appends, with_tables)
        if isinstance(request, ListRelations):
            written: set[str] = selector.filter_selection(listed)
            checks.check_window(request, written, nodes)
            recorder.journal.write(describe(project, self._invocation, written, written))
            return written
        resolved, selected = resolve(request, project)
        recorder.context.select(task, selector.filter_selection(selected), resolved)
        recorder.journal.write(resolved)
        self._started = not resolved.builds  # as under dbt, a run of nothing has no hooks
        chosen = set(request.nodes)
        return chosen.intersection(resolved.selected or chosen) if resolved.builds else chosen

    def _hooks(self, original: Any, task: Any, hook_type: str) -> Any:
        wanted = _wanted_hooks(self._request)
        if self.unrecorded or hook_type not in wanted or (hook_type == "on-run-start" and self._started):
            return []
        return original(task, hook_type)

    def _run_hooks(self, original: Any, task: Any, adapter: Any, hook_type: str, extra: Any) -> Any:
        recorder, run = self._recorder, partial(original, task, adapter, hook_type, extra)
        if self.unrecorded or hook_type != "on-run-start":
            return run()
        status = recorder.context.around_start_hooks(
            task, Values(adapter, recorder.journal.scrub, recorder.secrets), run
        )
        if isinstance(self._request, Prepare):
            recorder.journal.write(recorder.context.for_tasks())
        return status

    def _execute(self, original: Any, task: Any) -> Any:
        if self.unrecorded:
            return original(task)
        for hook in task.node_results:
            self._recorder.result(hook)
        if self._recorder.errors:  # before 1.12, dbt builds on after a failed on-run-start
            return task.node_results
        self._started = True
        if isinstance(self._request, Finish):
            return self._recorder.context.results(self._request.results)
        if self._idle:
            return []
        unit_tests = getattr(task, "model_to_unit_test_map", {})
        selected = [node.unique_id for node in task._flattened_nodes if not node.is_ephemeral_model]
        self._recorder.journal.write(Selected(selected + [t for m in selected for t in unit_tests.get(m, ())]))
        return original(task)

    def _call_runner(self, original: Any, task: Any, runner: Any) -> Any:
        if not runner.skip:
            self._recorder.starting(runner.node.unique_id)
        return original(task, runner)

    def _handle_result(self, original: Any, task: Any, result: Any) -> None:
        original(task, result)
        if not self.unrecorded:
            self._recorder.result(result)

    def _batch_end(self, original: Any, builder: Any) -> Any:
        if self._invocation.now:
            builder.default_end_time = datetime.fromisoformat(self._invocation.now)
        return original(builder)

    def _batch_start(self, original: Any, builder: Any, checkpoint: Any) -> Any:
        """Start where the failed try did. With the table already made, dbt would only look back a little."""
        uid, start = builder.model.unique_id, original(builder, checkpoint)
        if uid in self._windows:
            start = min(start, datetime.fromisoformat(self._windows[uid]))
        self._windows[uid] = start.isoformat()
        self._recorder.journal.write(Window(uid, self._windows[uid]))
        return start


def _select(original: Any, selector: Any, spec: Any, *args: Any, **options: Any) -> Any:
    return (spec, set()) if isinstance(spec, set) else original(selector, spec, *args, **options)


def _wanted_hooks(request: Request) -> tuple[str, ...]:
    match request:
        case Prepare(hooks=True) | BuildNodes(hooks=True):
            return ("on-run-start",)
        case Finish(hooks=False):
            return ("on-run-end",)
        case RunCommand() | Finish():
            return "on-run-start", "on-run-end"
    return ()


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
