"""Runs a job's dbt commands in this process, and tries again after a fault that passes in seconds."""

import time
from pathlib import Path

from dbt.cli.main import dbtRunner

from cosmos_k8s.protocol import layout
from cosmos_k8s.protocol.records import Exported
from cosmos_k8s.protocol.requests import ExportFiles, Prepare, Request
from cosmos_k8s.protocol.warehouse_errors import is_momentary
from cosmos_k8s.runtime import workspace
from cosmos_k8s.runtime.dbt import cancel, internals, target
from cosmos_k8s.runtime.dbt.commands import commands, modes, shared_arguments
from cosmos_k8s.runtime.dbt.macro_context import MacroContext
from cosmos_k8s.runtime.dbt.patches import Patches
from cosmos_k8s.runtime.dbt.recorder import Recorder
from cosmos_k8s.runtime.journal import Journal

# Enough for a mesh proxy to start, and short enough that a database that is really down is reported promptly.
_PAUSES = (1, 2, 3, 4, 5)


def run_request(request: Request, folders: workspace.Folders, journal: Journal) -> bool:
    """Return whether dbt was content, or raise what stopped it."""
    internals.require()
    invocation = request.invocation
    shared = shared_arguments(invocation, folders)
    if invocation.install_deps and (error := dbtRunner().invoke(["deps", *shared]).exception):
        raise error

    target.check_targets()
    recorder = Recorder(journal, invocation.rerun_rules, MacroContext(request), modes(invocation))
    patches = Patches(request, recorder)
    common = [*shared, "--target-path", str(folders.work / "target")]
    # dbt's cache holds what the project made of run_started_at, so each run starts from a parse of its own.
    if Path(layout.PARSE_CACHE).exists() and not isinstance(request, Prepare):
        common += ["--partial-parse-file-path", layout.PARSE_CACHE]
    if exports := (request.exports if isinstance(request, Prepare | ExportFiles) else []):
        common.append("--write-json")
    if isinstance(request, Prepare) and request.comparison and request.comparison.reads_freshness:
        _measure_sources(request, [*invocation.global_flags, "source", "freshness", *common], patches)
    if invocation.state:
        common += ["--state", str(workspace.install_state(invocation.state, folders.work))]
    content = True
    for command, patches.nodes in commands(request, journal):
        arguments = [*invocation.global_flags, *command, *common]
        content &= _invoke(arguments, recorder, repeatable=command[0] != "run-operation")
    if exports:
        journal.write(Exported(workspace.export(exports, folders.work)))
    return content


def _measure_sources(request: Prepare, arguments: list[str], patches: Patches) -> None:
    """Leave the sources.json that `source_status:` compares. A stale source is no failure here."""
    patches.nodes, patches.unrecorded = {uid for uid in request.parents if uid.startswith("source.")}, True
    outcome = dbtRunner().invoke(arguments)
    if outcome.exception:
        raise outcome.exception
    patches.nodes, patches.unrecorded = None, False
    patches.unmeasured = [each.node.unique_id for each in outcome.result.results if each.status == "runtime error"]


def _invoke(arguments: list[str], recorder: Recorder, *, repeatable: bool) -> bool:
    for pause in (*_PAUSES, None):
        recorder.begin_invocation()
        outcome = dbtRunner(callbacks=[recorder.on_event]).invoke(arguments)
        for result in getattr(outcome.result, "results", ()):
            recorder.result(result)
        errors = [*recorder.errors.values(), *([str(outcome.exception)] if outcome.exception else [])]
        curable = errors and all(map(is_momentary, errors)) and recorder.writing <= recorder.good
        if pause is None or not (repeatable and curable):
            break
        print(f"cosmos-k8s: that fault may pass; trying the unfinished nodes again in {pause} s")
        cancel.connection_lost()
        time.sleep(pause)
    if outcome.exception:
        raise outcome.exception
    return bool(outcome.success)
