"""Runs a job's dbt commands as child processes, for a dbt with no Python API. It knows only dbt's flags and files."""

import json
import os
import re
import signal
import subprocess
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from cosmos_k8s.protocol.records import Exported, NotWritten, Parsed, Window, Writing
from cosmos_k8s.protocol.requests import (
    BuildNodes,
    ExportFiles,
    Invocation,
    ListRelations,
    Prepare,
    Request,
    Resumable,
    RunCommand,
)
from cosmos_k8s.protocol.reruns import may_append
from cosmos_k8s.runtime import workspace
from cosmos_k8s.runtime.dbt import cancel, checks, flags, microbatch
from cosmos_k8s.runtime.dbt.commands import commands, modes, own_nodes, shared_arguments
from cosmos_k8s.runtime.dbt.manifest_file import Manifest, selection
from cosmos_k8s.runtime.dbt.results import write_result
from cosmos_k8s.runtime.dbt.selection import Project, describe, resolve
from cosmos_k8s.runtime.dbt.target import checking_command
from cosmos_k8s.runtime.journal import Journal

_SCHEMAS = """
{%% for database, schema in %s if execute and not adapter.check_schema_exists(database, schema) %%}
{%% do adapter.create_schema(api.Relation.create(database=database, schema=schema)) %%}
{%% endfor %%}select 1"""
_LOGIN = "{% do run_query('select 1') %}select 1"
_TABLES = """
tables={%% for database, schema, name in %s if execute %%}
{%%- set found = adapter.get_relation(database, schema, name) %%}
{{- 1 if found and found.type == "table" else 0 }}{%% endfor %%}"""
# Those of a command's flags that change what `dbt ls` selects, or whether a warning fails it.
_FOR_LS = ("--state", "--indirect-selection", "--warn-error", "--no-warn-error", "--warn-error-options")
# These would change or hide the output that is read, or filter it by type.
_NOT_FOR_LS = re.compile(r"DBT_(ENGINE_)?(LOG_FORMAT|LOG_LEVEL|QUIET|(EXCLUDE_)?RESOURCE_TYPES)")


def run_request(request: Request, folders: workspace.Folders, journal: Journal) -> bool:
    """Return whether dbt was content, or raise what stopped it."""
    invocation = request.invocation
    dbt = _Dbt(invocation, folders, journal)
    if invocation.install_deps:
        dbt.call(["deps"])
    dbt.call(["parse"])
    manifest = Manifest(dbt.target / "manifest.json")
    metadata, nodes = manifest.metadata, checks.graph_nodes(manifest)
    parsed = Parsed(
        target={"type": metadata["adapter_type"]},
        fingerprint=manifest.fingerprint,
        dbt_version=metadata["dbt_version"],
        invocation_id=invocation.invocation_id or metadata["invocation_id"],
        started_at=invocation.now,
        modes=modes(invocation),
    )
    journal.write(parsed)
    checks.check_request(request, nodes, manifest.fingerprint)
    cancel.end_leftovers(metadata["adapter_type"])
    content = True
    if isinstance(request, Prepare | ListRelations):
        _resolve(request, dbt, manifest, journal)
    elif isinstance(request, ExportFiles):
        dbt.call([*request.command, *invocation.command_flags])
    elif isinstance(request, Resumable):
        _check_retry(request, manifest)
        for command, chosen in commands(request, journal):
            if chosen is None or not chosen.issubset(request.done):
                content &= dbt.run([*command, *_event_time(request, command, chosen, dbt, nodes)], chosen, manifest)
    if isinstance(request, Prepare | ExportFiles) and request.exports:
        journal.write(Exported(workspace.export(request.exports, folders.work)))
    return content


def _check_retry(request: Resumable, manifest: Manifest) -> None:
    """dbt's command can neither leave nodes out of its own selection, nor run hooks alone."""
    if isinstance(request, RunCommand) and (appended := _appending(request.done, manifest, request.invocation)):
        raise checks.MismatchError(
            f"An earlier try built {min(appended)}, and running the command again could add its rows twice; "
            "run the rest with a narrower selection."
        )
    if isinstance(request, BuildNodes) and request.done and own_nodes(request).issubset(request.done):  # noqa: SIM102
        if any("on-run-end" in node.tags for node in manifest.nodes.values()):
            raise checks.MismatchError(
                "An earlier try built every node and then failed, perhaps in on-run-end, which cannot run alone; "
                "check that hook, then clear the task."
            )


def _appending(unique_ids: Iterable[str], manifest: Manifest, invocation: Invocation) -> set[str]:
    models = (uid for uid in unique_ids if uid.startswith("model.") and uid in manifest.nodes)
    adapter_type, rules = manifest.metadata["adapter_type"], invocation.rerun_rules
    return {uid for uid in models if may_append(manifest.nodes[uid].settings, adapter_type, rules)}


def _event_time(
    request: Resumable, command: list[str], chosen: set[str] | None, dbt: "_Dbt", nodes: dict[str, Any]
) -> list[str]:
    """Record where the command's batches begin. Return flags if dbt would begin later than an earlier try did."""
    if command[0] not in ("build", "run") or not any(map(microbatch.is_microbatch, nodes.values())):
        return []
    invocation = request.invocation
    chosen = dbt.list(request.selection) if isinstance(request, RunCommand) else chosen or set()
    models = flags.of_types(chosen.intersection(nodes), flags.resource_types(invocation, command[0]))
    own = microbatch.windows(map(nodes.get, models), invocation, None, dbt.with_tables)
    wanted = {uid: min(start, request.windows.get(uid, start)) for uid, start in own.items()}
    for uid, start in wanted.items():
        dbt.journal.write(Window(uid, start))
    if wanted == own:
        return []
    start = min(wanted.values())[:19]
    if len(set(wanted.values())) > 1:
        raise checks.MismatchError(
            f"{min(uid for uid in own if wanted[uid] != own[uid])} has batches left from an earlier try, and a command "
            f"has one window for all its models. Give each model a task, or set event_time_start to {start}."
        )
    end = flags.value(invocation, "EVENT_TIME_END", "--event-time-end") or datetime.now(timezone.utc).isoformat()[:19]
    return ["--event-time-start", start, "--event-time-end", end]


def _resolve(request: Prepare | ListRelations, dbt: "_Dbt", manifest: Manifest, journal: Journal) -> None:
    def ask(include: list[str], exclude: list[str], warn: bool) -> set[str]:
        return dbt.list([*(["--select", *include] if include else []), *(["--exclude", *exclude] if exclude else [])])

    nodes, invocation = checks.graph_nodes(manifest), request.invocation
    appends = _appending(nodes, manifest, invocation).__contains__
    project = Project(nodes, {}, dbt.list(request.selection), ask, set, (), appends, dbt.with_tables)
    if isinstance(request, ListRelations):
        written = flags.of_types(project.listed, flags.resource_types(invocation, request.command[0]))
        checks.check_window(request, written, nodes)
        return journal.write(describe(project, invocation, written, written))
    resolved, _ = resolve(request, project)
    journal.write(replace(resolved, has_end_hooks=False))  # each command runs the hooks itself
    chosen = (nodes[uid] for uid in resolved.selected or request.nodes if uid in nodes)
    tables = (n for n in chosen if n.resource_type in ("model", "seed", "snapshot") or n.settings.get("store_failures"))
    schemas = _jinja(sorted({(node.database, node.schema) for node in tables}, key=str))
    dbt.call(["compile", "--inline", _LOGIN if request.login_only else _SCHEMAS % schemas])
    return None


def _jinja(rows: list[Any]) -> str:
    """Each row begins with a database, which some warehouses lack."""
    return json.dumps(rows, ensure_ascii=False).replace("[null,", "[none,")


class _Dbt:
    def __init__(self, invocation: Invocation, folders: workspace.Folders, journal: Journal) -> None:
        self.target = folders.work / "target"
        self._invocation, self.journal, self._shared = invocation, journal, shared_arguments(invocation, folders)
        if invocation.state:
            self._shared += ["--state", str(workspace.install_state(invocation.state, folders.work))]

    def call(self, command: list[str], *, silently: bool = False) -> list[str]:
        """Return the output that was not logged, or raise with the end of it."""
        code, lines = self._spawn(command, silently=silently)
        if code:
            raise RuntimeError(_error(lines))
        return list(lines)

    def with_tables(self, models: list[Any]) -> set[str]:
        query = _TABLES % _jinja([(model.database, model.schema, model.identifier) for model in models])
        found = "".join(
            re.findall(r"tables=([01]+)", "\n".join(self.call(["compile", "--inline", query], silently=True)))
        )
        return {model.unique_id for model, digit in zip(models, found, strict=True) if digit == "1"}

    def list(self, selection: Iterable[str]) -> set[str]:
        """Return nodes of every resource type, and log whatever else dbt says."""
        command = ["ls", "--output", "json", "--output-keys", "unique_id", *flags.given(self._invocation, *_FOR_LS)]
        lines = self.call([*command, *selection], silently=True)
        print(*(line for line in lines if not line.startswith("{")), sep="\n")
        return {json.loads(line)["unique_id"] for line in lines if line.startswith("{")}

    def run(self, command: Any, chosen: set[str] | None, manifest: Manifest) -> bool:
        nodes = checks.graph_nodes(manifest)
        file = self.target / ("sources.json" if command[0] == "source" else "run_results.json")
        file.unlink(missing_ok=True)
        # Nothing tells when such a model starts to write, so it counts as writing until its result says otherwise.
        appending = _appending(chosen or nodes, manifest, self._invocation) if command[0] in ("build", "run") else set()
        for uid in appending:
            self.journal.write(Writing(uid))
        try:
            code, lines = self._spawn([*command, *(selection(chosen, nodes) if chosen else ())])
        finally:
            rows = json.loads(file.read_bytes())["results"] if file.exists() else []
            for row in rows:
                node, row["status"] = nodes.get(row["unique_id"]), row["status"].lower()  # Fusion writes "Pass"
                if not (node and node.is_ephemeral_model):
                    write_result(self.journal, row, node, manifest)
        reported = {row["unique_id"] for row in rows if row["status"] != "skipped"}
        if code not in (0, 1) or (code and not rows):
            raise RuntimeError(_error(lines))
        self.journal.write(NotWritten(sorted(appending - reported)))
        if extra := {uid for uid in reported - chosen if not uid.startswith("operation.")} if chosen else None:
            raise checks.MismatchError(f"dbt also ran {min(extra)}, which has the same name; rename one of the two.")
        return not code

    def _spawn(self, command: Any, *, silently: bool = False) -> tuple[int, deque[str]]:
        invocation, lines = self._invocation, deque[str](maxlen=None if silently else 40)
        executable = str(invocation.dbt_executable)
        program = checking_command(executable) if command == ["parse"] else [executable]
        arguments = [*program, *(() if silently else invocation.global_flags), *command, *self._shared]
        env = os.environ | {"DBT_WRITE_JSON": "true", "DBT_TARGET_PATH": str(self.target), "PYTHONUNBUFFERED": "1"}
        if env.get("DBT_LOG_LEVEL_FILE") == "none":
            env["DBT_LOG_LEVEL_FILE"] = "error"  # Fusion has no such level
        if silently:
            env = {name: value for name, value in env.items() if not _NOT_FOR_LS.fullmatch(name)}
        options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        try:
            child = subprocess.Popen(arguments, env=env, encoding="utf-8", preexec_fn=_hear_interrupts, **options)
        except OSError as error:
            raise ImportError(f"{error}; correct ExecutionConfig.dbt_executable_path.", name="program") from None
        assert child.stdout
        try:
            for line in child.stdout:
                lines.append(line.rstrip())
                if not silently:
                    print(lines[-1])
        except KeyboardInterrupt:
            child.send_signal(signal.SIGINT)  # on which dbt cancels its queries
            print(child.communicate()[0])
            raise
        return child.wait(), lines


def _hear_interrupts() -> None:
    """A process that was started in the background ignores them, and so would its child."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _error(lines: Iterable[str]) -> str:
    return "\n".join(list(lines)[-40:]).rpartition("Encountered an error:")[2].strip() or "dbt ended without a word"
