"""Shows each task's macros and hooks what they would see in one `dbt build`: its selection, `graph` and `results`.

Prepare records what holds for the whole run, and each result records its node's part. Airflow passes these on unread.
"""

import re
import threading
from collections.abc import Iterable
from datetime import datetime, timezone
from itertools import product
from typing import Any

from dbt import selected_resources
from dbt.adapters.factory import get_adapter_package_names
from dbt.artifacts.schemas.batch_results import BatchResults
from dbt.artifacts.schemas.results import RunStatus, TestStatus, TimingInfo
from dbt.artifacts.schemas.run import RunResult
from dbt.contracts.graph.nodes import UnitTestNode

from cosmos_k8s.protocol.records import Resolved, RunContext
from cosmos_k8s.protocol.requests import BuildNodes, Prepare, Request, RunCommand
from cosmos_k8s.runtime.dbt import checks, flags, graph_changes
from cosmos_k8s.runtime.dbt.values import Values, pack, unpack

_DBTS_KEYS = "exposures|functions|groups|metrics|nodes|sources|semantic_models|saved_queries|unit_tests"
# A project pays only for what its code mentions.
_USES = {
    "selected_resources": r"\bselected_resources\b",
    "results": r"\bresults\b",
    "agate_table": r"[.'\"]agate_table\b",
    "graph": r"\bgraph\b",
    "graph_keys": rf"\bdo\s+graph\b|\bgraph\b(?!(\.|\[['\"]|\.get\(['\"])({_DBTS_KEYS})\b)",
}
_RESULT = ("thread_id", "execution_time", "adapter_response", "message", "failures")


class MacroContext:
    def __init__(self, request: Request) -> None:
        self._request, self._invocation = request, request.invocation
        self._run = unpack(shared) if (shared := request.invocation.run_context) else {}
        # Each invocation in this process parses again, and so begins with a new `graph`.
        self._changes = [*self._run.get("graph", ()), *(c for each in self._invocation.graph for c in unpack(each))]
        self._lock = threading.Lock()
        self._manifest: Any = None
        self._seen: dict[str, Any] = {}
        self._parsed: dict[str, Any] = {}  # each node before it is compiled
        self._values: Values

    def select(self, task: Any, selected: set[str], resolved: Resolved | None = None) -> None:
        """Fix the selection for the rest of the run, or of a stand-alone command."""
        request, args, everything = self._request, task.args, _selectable(task.manifest)
        self._run["uses"] = uses = _uses(task) if resolved else ["selected_resources"]
        if isinstance(request, Prepare) and resolved:
            by_state = request.comparison and resolved.stale is not None and not request.comparison.forced
            states = request.comparison.selectors if request.comparison and by_state else ()
            given = [each for each in (args.select, request.select, states) if each]
            terms = product(*(" ".join(each).split() for each in given))
            self._run["args"] = {
                "select": list(given[0]) if len(given) == 1 else [",".join(term) for term in terms if term],
                "exclude": [*args.exclude, *request.exclude],
                "selector": args.selector,
                "indirect_selection": args.INDIRECT_SELECTION,
            }
            self._run["keeps_results"] = resolved.has_end_hooks and "results" in uses
            self._run["has_end_hooks"] = resolved.has_end_hooks
            selected = selected if request.tests_matter else selected - flags.of_types(selected, checks.TESTS)
        if "selected_resources" in uses:
            selected = selected & everything
            most = 2 * len(selected) > len(everything)  # every task is sent this, so name the fewer
            self._run["selected"] = [most, sorted(everything - selected if most else selected)]

    def around_start_hooks(self, task: Any, values: Values, run_hooks: Any) -> Any:
        """dbt is about to call the first macro, and will not make `graph` again."""
        self._manifest, self._values = task.manifest, values
        self._show_selection(task)
        graph, earlier = task.manifest.flat_graph, list(self._changes)
        # Hooks that run in every task leave nothing to pass on.
        is_only_run = isinstance(self._request, Prepare | RunCommand) and task.get_hooks_by_type("on-run-start")
        before = graph_changes.snapshot(graph) if is_only_run and "graph" in _uses(task) else None
        status = run_hooks()
        if before:
            self._run["graph"] = self._changes = self._encode(graph_changes.between(before, graph, []))
        else:
            graph_changes.apply(graph, self._decode(earlier))
        self._seen = graph_changes.snapshot(self._part(node.unique_id for node in task._flattened_nodes))
        if self._run.get("keeps_results") and isinstance(self._request, BuildNodes):
            self._parsed = {node.unique_id: node.to_dict(omit_none=False) for node in task._flattened_nodes}
        return status

    def for_tasks(self) -> RunContext:
        uses = self._run["uses"]
        is_read = self._run["keeps_results"] or (self._run["has_end_hooks"] and "graph" in uses)
        return RunContext(pack(self._run), read_by_children="graph_keys" in uses, read_by_finish=is_read)

    def of_result(self, result: Any) -> dict[str, str]:
        """Return what the node did to `graph`, and its result in full, as far as another task will want them."""
        node, found = getattr(result, "node", None), dict[str, str]()
        if node is None or self._manifest is None or node.resource_type == "operation":
            return {}
        with self._lock:
            now = self._part([node.unique_id])
            before = self._seen | {"nodes": {uid: self._seen["nodes"].get(uid) for uid in now["nodes"]}}
            if changes := list(graph_changes.between(before, now, [])):
                encoded = self._encode(changes)
                graph_changes.apply(
                    self._seen, [(*change[:2], graph_changes.snapshot(change[2])) for change in changes]
                )
                self._changes += encoded if result.status not in ("error", "fail") else []  # or it runs again
                found |= {"graph": pack(encoded)} if self._invocation.run_context else {}
        if self._run.get("keeps_results") and node.resource_type != "source":
            batches, parsed = result.batch_results, self._parsed.get(node.unique_id, {})
            compiled = node.to_dict(omit_none=False)
            parts = [
                [getattr(result, name) for name in _RESULT],
                [(each.name, each.started_at, each.completed_at) for each in result.timing],
                batches and (batches.successful, batches.failed),
                result.agate_table if "agate_table" in self._run["uses"] else None,
                {key: value for key, value in compiled.items() if key not in parsed or parsed[key] != value},
            ]
            found["result"] = pack(self._values.encode(parts))
        return found

    def results(self, summaries: Iterable[dict[str, Any]]) -> list[Any]:
        """Make dbt's own result objects from what the run's tasks left."""
        nodes = checks.graph_nodes(self._manifest) | self._manifest.exposures | self._manifest.saved_queries
        return [self._result(each, nodes[each["unique_id"]]) for each in summaries if each["unique_id"] in nodes]

    def _result(self, summary: dict[str, Any], node: Any) -> Any:
        # A node with no full result was skipped, or needed no task, or its task died or was of an earlier release.
        now = datetime.now(timezone.utc).isoformat() if summary["status"] == "no-op" else None
        given = (summary.get(key, now) for key in ("started_at", "completed_at"))
        times = [datetime.fromisoformat(time).replace(tzinfo=None) for time in given if time]
        result = RunResult(
            node=node,
            status=(TestStatus if node.resource_type in checks.TESTS else RunStatus)(summary["status"]),
            thread_id="Thread-1 (worker)",
            timing=[TimingInfo("compile", times[0], times[0]), TimingInfo("execute", *times)] if times else [],
            execution_time=summary.get("execution_time", 0),
            adapter_response=summary.get("adapter_response", {}),
            message=summary.get("message"),
            failures=0 if now else summary.get("failures"),
        )
        if summary.get("result"):
            fields, timing, batches, table, compiled = self._values.decode(unpack(summary["result"]))
            vars(result).update(zip(_RESULT, fields, strict=True), agate_table=table)
            result.timing = [TimingInfo(*each) for each in timing]
            result.batch_results = batches and BatchResults(*batches)
            kind = UnitTestNode if "tested_node_unique_id" in compiled else type(node)  # as dbt runs a unit test
            result.node = kind.from_dict(node.to_dict(omit_none=False) | compiled)
            if node.unique_id in self._manifest.nodes:
                self._manifest.nodes[node.unique_id] = result.node
        return result

    def _show_selection(self, task: Any) -> None:
        if "selected" in self._run:
            most, named = self._run["selected"]
            selected_resources.set_selected_resources(_selectable(task.manifest).difference(named) if most else named)
        request, invocation = self._request, self._invocation
        command = request.command if isinstance(request, RunCommand) else [task.args.WHICH]
        words = ["dbt", *invocation.global_flags, *command, *invocation.command_flags, *invocation.project_flags]
        shown = {name: tuple(v) if isinstance(v, list) else v for name, v in self._run.get("args", {}).items()}
        for name in ("select", "exclude", "selector"):
            if value := shown.get(name):
                words += [f"--{name}", *([value] if isinstance(value, str) else value)]
        for name, value in (shown | {"invocation_command": " ".join(words)}).items():
            vars(task.args).update({name: value, name.upper(): value})

    def _part(self, unique_ids: Iterable[str]) -> dict[str, Any]:
        """The keys that macros have added, and these nodes' own entries. The rest is too large to watch."""
        graph = self._manifest.flat_graph
        added = {key: value for key, value in list(graph.items()) if key not in _DBTS_KEYS.split("|")}
        nodes = graph["nodes"] if isinstance(graph["nodes"], dict) else {}  # from 1.12, a view that keeps no change
        return added | {"nodes": {uid: nodes[uid] for uid in unique_ids if uid in nodes}}

    def _encode(self, changes: Iterable[graph_changes.Change]) -> list[Any]:
        return [[action, self._values.encode([path, value])] for action, path, value in changes]

    def _decode(self, changes: list[Any]) -> list[Any]:
        return [(action, *self._values.decode(rest)) for action, rest in changes]


def _selectable(manifest: Any) -> set[str]:
    """What `selected_resources` can hold under `dbt build`."""
    nodes = {*manifest.nodes, *manifest.exposures, *manifest.saved_queries, *getattr(manifest, "functions", ())}
    return nodes - flags.of_types(nodes, {"operation", "analysis"})


def _uses(task: Any) -> list[str]:
    built_in = get_adapter_package_names(task.config.credentials.type)
    code = [macro.macro_sql for macro in task.manifest.macros.values() if macro.package_name not in built_in]
    for node in task.manifest.nodes.values():
        hooks = (*getattr(node.config, "pre_hook", ()), *getattr(node.config, "post_hook", ()))
        code += [node.raw_code, *(hook.sql for hook in hooks), str(getattr(node, "test_metadata", ""))]
    text = re.sub(r"(?s)\{#.*?#\}", "", "\n".join(each for each in code if "{" in each))
    return [name for name, pattern in _USES.items() if re.search(pattern, text)]
