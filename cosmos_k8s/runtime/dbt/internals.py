"""The private parts of dbt that the runner rests on, and a check that the installed dbt has them.

A name that is imported or called fails loudly by itself. These are the ones that would fail in silence: what is
replaced, assigned to or listened for. `name(a, b)` is a function with those parameters, `name(...)` has any, and
`function > name` is a function that uses the name.
"""

import inspect
import re
from pkgutil import resolve_name

TESTED = ("1.10", "1.11", "1.12")

_PATCHED = """
dbt.parser.manifest:ManifestLoader.load(self)
dbt.graph:NodeSelector.select_nodes(...)
dbt.graph:NodeSelector.get_selected > select_nodes
dbt.task.base:ConfiguredTask.compile_manifest(self)
dbt.task.base:BaseRunner.do_skip > skip
dbt.task.build:BuildTask.compile_manifest(self)
dbt.task.build:BuildTask.get_graph_queue > get_selection_spec
dbt.task.build:BuildTask.__init__ > model_to_unit_test_map
dbt.task.runnable:GraphRunnableTask.get_selection_spec(self)
dbt.task.runnable:GraphRunnableTask.execute_nodes(self)
dbt.task.runnable:GraphRunnableTask.execute_with_hooks > execute_nodes
dbt.task.runnable:GraphRunnableTask.call_runner(self, runner)
dbt.task.runnable:GraphRunnableTask._handle_result(self, result)
dbt.task.runnable:GraphRunnableTask.create_schemas(self, adapter, required_schemas)
dbt.task.run:RunTask.get_hooks_by_type(self, hook_type)
dbt.task.run:RunTask.safe_run_hooks(self, adapter, hook_type, extra_context)
dbt.task.run:RunTask.safe_run_hooks > get_hooks_by_type
dbt.task.run:MicrobatchBatchRunner.should_run_in_parallel(self)
dbt.materializations.incremental.microbatch:MicrobatchBuilder.build_start_time(self, checkpoint)
dbt.materializations.incremental.microbatch:MicrobatchBuilder.build_end_time(self)
dbt.materializations.incremental.microbatch:MicrobatchBuilder.build_end_time > default_end_time
dbt.selected_resources:set_selected_resources > SELECTED_RESOURCES
dbt.tracking:User.__init__ > run_started_at
dbt_common.invocation:get_invocation_id > _INVOCATION_ID
"""
# Without these, a model that appends counts as writing from its start.
WRITE_EVENTS = """
dbt.events.types:NodeExecuting
dbt.adapters.events.types:SQLCommit
dbt.adapters.events.types:SQLQuery
dbt.adapters.sql:SQLConnectionManager.commit > SQLCommit
dbt.adapters.sql:SQLConnectionManager.add_query > SQLQuery
"""
# Without these, each job in a warm pod loads everything itself.
PRELOADED = """
dbt.contracts.graph.manifest:Manifest.from_msgpack
dbt.contracts.graph.manifest:Manifest.__post_deserialize__ > _lock
dbt.contracts.graph.manifest:Manifest.build_flat_graph(self)
dbt.contracts.graph.manifest:Manifest.build_flat_graph > flat_graph
dbt.parser.manifest:ManifestLoader.write_manifest_for_partial_parse(self)
dbt_common.clients.jinja:template_cache.get_node_template(node)
dbt_common.clients.jinja:template_cache.file_cache
dbt_common.dataclass_schema:build_json_schema(...)
mashumaro.core.meta.code.builder:CodeBuilder.add_pack_method(...)
mashumaro.core.meta.code.builder:CodeBuilder.add_unpack_method(...)
"""


def require(parts: str = _PATCHED) -> None:
    """Raise ImportError unless this dbt is a tested one that has these parts, before any is replaced."""
    version = resolve_name("dbt.version:__version__")
    if ".".join(version.split(".")[:2]) not in TESTED:
        problem = f"only {TESTED[0]} to {TESTED[-1]} are tested"
    elif lacking := missing(parts):
        problem = f"it has changed {lacking[0]}"
    else:
        return
    raise ImportError(
        f"dbt-core {version} cannot be called as a library: {problem}. Install another dbt-core in the image, "
        "upgrade cosmos-k8s, or use InvocationMode.SUBPROCESS.",
        name="program",
    )


def missing(parts: str) -> list[str]:
    return [part for part in parts.strip().splitlines() if not _has(part)]


def _has(part: str) -> bool:
    name, parameters, used = re.split(r"(?:\((.*)\)| > (.*)|)$", part, maxsplit=1)[:3]
    try:
        found = resolve_name(name)
        if used:
            return used in inspect.unwrap(found).__code__.co_names
        return parameters in (None, "...") or ", ".join(inspect.signature(found).parameters) == parameters
    except (ImportError, AttributeError, TypeError):
        return False
