"""An operator's dbt arguments, once rendered, as an Invocation."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from cosmos_k8s.airflow.task.arguments import OperatorArguments
from cosmos_k8s.airflow.task.form import Form, as_flag, read_form
from cosmos_k8s.airflow.task.window import UnknownWindow, backfill_window
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.profiles.warehouses import rerun_rules
from cosmos_k8s.protocol.requests import Invocation
from cosmos_k8s.settings.config import ExecutionMode, InvocationMode

_SWITCHES = ("fail_fast", "quiet", "warn_error", "no_version_check", "cache_selected_only")
# Given twice, dbt would keep one of them in silence.
_OWN_SETTING = {
    "--vars": "vars",
    "--target": "ProfileConfig.target_name",
    "-t": "ProfileConfig.target_name",
    "--profile": "ProfileConfig.profile_name",
    "--profiles-dir": "ProfileConfig",
    "--project-dir": "ExecutionConfig.dbt_project_path",
    **dict.fromkeys(("--select", "-s", "--models", "-m"), "select"),
    "--exclude": "exclude",
    "--selector": "selector",
}


def invocation_of(
    operator: OperatorArguments, context: Mapping[str, Any], profile: Profile, form: Form, command: str
) -> Invocation:
    ti = context["ti"]
    trace = {"airflow_dag_id": ti.dag_id, "airflow_task_id": ti.task_id, "airflow_run_id": ti.run_id}
    if ti.map_index is not None and ti.map_index >= 0:  # or one mapped task would cancel the queries of the others
        trace["airflow_map_index"] = str(ti.map_index)
    env = profile.env | {str(name): str(value) for name, value in operator.env.items()}

    global_flags = [f"--{name.replace('_', '-')}" for name in _SWITCHES if as_flag(getattr(operator, name), name)]
    if not operator.project_config.partial_parse:
        global_flags.append("--no-partial-parse")
    project_flags = profile.flags
    if variables := operator.vars | form.vars:
        project_flags += ["--vars", as_yaml(variables)]

    flags = _flags(operator.dbt_cmd_flags) + _flags(operator.arguments)
    full_refresh = form.full_refresh or as_flag(operator.full_refresh, "full_refresh")
    if full_refresh and command in ("build", "run", "seed", "clone"):
        flags.append("--full-refresh")
    no_window = None
    try:
        if command in ("build", "run") and (window := _window(operator, context, form)):
            flags += ["--event-time-start", window[0], "--event-time-end", window[1]]
    except UnknownWindow as error:
        no_window = str(error)

    execution = operator.execution_config
    if not execution.execution_mode.has_pods:  # there is no pod's spec to hold these
        given: Any = operator.env_vars or {}
        pairs = given.items() if isinstance(given, Mapping) else ((each.name, each.value) for each in given)
        env = {name: str(value) for name, value in pairs if value is not None} | env
    project = execution.dbt_project_path
    if execution.execution_mode in (ExecutionMode.LOCAL, ExecutionMode.VIRTUALENV):
        folder = operator.project_config.dbt_project_path or project
        project = folder and os.path.abspath(folder)  # noqa: PTH100
    return Invocation(
        global_flags=global_flags + _flags(operator.dbt_cmd_global_flags),
        project_flags=project_flags,
        command_flags=flags,
        no_window=no_window,
        env=env,
        project_dir=project,
        dbt_executable=execution.dbt_executable_path
        if execution.invocation_mode is InvocationMode.SUBPROCESS
        else None,
        install_deps=as_flag(operator.install_deps, "install_deps"),
        trace=trace,
        rerun_rules=rerun_rules(operator.profile_config.profile_mapping),
    )


def selection_flags(
    select: str | Sequence[str] | None, exclude: str | Sequence[str] | None, selector: str | None
) -> list[str]:
    flags = []
    for flag, given in (("--select", select), ("--exclude", exclude), ("--selector", selector)):
        if text := (given if isinstance(given, str) else " ".join(given or ())).strip():
            flags += [flag, text]
    return flags


def as_yaml(values: Mapping[str, Any]) -> str:
    """dbt reads YAML, which takes some JSON for something else. Dates and other objects become text."""
    return yaml.safe_dump(json.loads(json.dumps(values, default=str)), allow_unicode=True, default_flow_style=True)


def _flags(given: Any) -> list[str]:
    """A template that renders to nothing adds no flag."""
    flags = (
        shlex.split(given) if isinstance(given, str) else [str(flag) for flag in given or () if flag not in ("", None)]
    )
    for flag in flags:
        if setting := _OWN_SETTING.get(flag.partition("=")[0]):
            raise ConfigError(f"{flag.partition('=')[0]} cannot be given as a dbt flag; set {setting} instead.")
    return flags


def _window(operator: OperatorArguments, context: Mapping[str, Any], form: Form) -> tuple[str, str] | None:
    own = read_form({"params": {name: getattr(operator, name) for name in ("event_time_start", "event_time_end")}})
    for source in (form, own):
        if source.event_time_start and source.event_time_end:
            return source.event_time_start, source.event_time_end
    return backfill_window(context)
