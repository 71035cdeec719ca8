"""What a dbt task is given: KubernetesPodOperator's arguments and dbt's. The operators add what to do with them."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import yaml
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import XComArg

from cosmos_k8s.errors import ConfigError
from cosmos_k8s.settings.config import ExecutionConfig, ProfileConfig, ProjectConfig
from cosmos_k8s.settings.values import Verbatim
from cosmos_k8s.state.paths import StorePaths

_TEMPLATED = (
    "vars",
    "env",
    "full_refresh",
    "dbt_cmd_flags",
    "dbt_cmd_global_flags",
    "event_time_start",
    "event_time_end",
)
# Long enough for an autoscaler to add a node, and then for that node to pull a large image.
_START_SECONDS = 600
Callback = Callable[..., Any] | str


class OperatorArguments(KubernetesPodOperator):
    """docs/reference/operators.md describes them."""

    template_fields: Sequence[str] = (*KubernetesPodOperator.template_fields, *_TEMPLATED, "compiled_sql")
    template_fields_renderers = KubernetesPodOperator.template_fields_renderers | {"compiled_sql": "sql"}
    ui_color = "#ffe3d6"
    compiled_sql = ""
    # Older providers lack these arguments.
    on_kill_action: Any = "delete_pod"
    log_events_on_startup = True
    killed = False

    def __init__(
        self,
        *,
        profile_config: ProfileConfig,
        execution_config: ExecutionConfig | None = None,
        project_config: ProjectConfig | None = None,
        vars: Mapping[str, Any] | None = None,
        env: Mapping[str, Any] | None = None,
        full_refresh: bool | str = False,
        dbt_cmd_flags: Sequence[str] | None = None,
        dbt_cmd_global_flags: Sequence[str] | None = None,
        fail_fast: bool = False,
        quiet: bool = False,
        warn_error: bool = False,
        no_version_check: bool = False,
        cache_selected_only: bool = True,
        interceptors: Sequence[Callable[[Any, Any], None]] | None = None,
        on_warning_callback: Callable[[Any], Any] | None = None,
        callback: Callback | Sequence[Callback] | None = None,
        callback_args: Mapping[str, Any] | None = None,
        event_time_start: str | None = None,
        event_time_end: str | None = None,
        install_deps: bool | None = None,
        max_memory: str | None = None,
        progress_callback: Callable[[str], None] | None = None,  # the provider keeps its copy private
        # Named here only for their defaults, so that a DAG's default_args can still set them.
        max_active_tis_per_dag: int | None = 1,
        startup_timeout_seconds: int = _START_SECONDS,
        log_pod_spec_on_failure: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            max_active_tis_per_dag=max_active_tis_per_dag,
            startup_timeout_seconds=startup_timeout_seconds,
            log_pod_spec_on_failure=log_pod_spec_on_failure,
            **kwargs,
        )
        if isinstance(env_vars := kwargs.get("env_vars"), Mapping):  # older providers hide its XComArgs from Airflow
            XComArg.apply_upstream_relationship(self, env_vars)
        self.profile_config = profile_config
        self.execution_config = execution_config or ExecutionConfig()
        self.project_config = project_config = project_config or ProjectConfig()
        self.vars = _over(project_config.dbt_vars, vars, "vars")
        self.env = _over(project_config.env_vars, env, "env")
        self.full_refresh = full_refresh
        self.dbt_cmd_flags = dbt_cmd_flags
        self.dbt_cmd_global_flags = dbt_cmd_global_flags
        self.fail_fast = fail_fast
        self.quiet = quiet
        self.warn_error = warn_error
        self.no_version_check = no_version_check
        self.cache_selected_only = cache_selected_only
        self.interceptors = interceptors or ()
        self.on_warning_callback = on_warning_callback
        self.callback = callback
        self.callback_args = callback_args or {}
        self.event_time_start = event_time_start
        self.event_time_end = event_time_end
        self.install_deps = project_config.install_dbt_deps if install_deps is None else install_deps
        self.max_memory = max_memory
        self.on_line = progress_callback

    @property
    def store_paths(self) -> StorePaths:
        return StorePaths(self.dag_id)

    def on_kill(self) -> None:
        self.killed = True

    def render_template(self, content: Any, *args: Any, **kwargs: Any) -> Any:
        # Plain text skips Jinja, which in native mode would turn `cpu: "1"` into a number.
        if isinstance(content, Verbatim) or (isinstance(content, str) and "{" not in content):
            return str(content) if isinstance(content, Verbatim) else content
        return super().render_template(content, *args, **kwargs)

    def intercept(self, context: Any) -> None:
        """Run the interceptors on this task's own copies of vars and env."""
        self.vars, self.env = copy.deepcopy(_mapping(self.vars, "vars")), dict(_mapping(self.env, "env"))
        for interceptor in self.interceptors:
            interceptor(context, self)


DBT_ARGUMENTS = (
    *_TEMPLATED,
    *("fail_fast", "quiet", "warn_error", "no_version_check", "cache_selected_only"),
    *("interceptors", "on_warning_callback", "callback", "callback_args", "install_deps", "max_memory"),
)


def _over(shared: Mapping[str, Any], own: Any, name: str) -> Any:
    """A whole value may be a template or another task's output, and is then known only at run time."""
    if own is None or isinstance(own, Mapping):
        return {**shared, **(own or {})}
    if shared:
        raise ConfigError(f"{name} can be merged with ProjectConfig's only if it is a mapping; template its values.")
    return own


def _mapping(value: Any, name: str) -> dict[str, Any]:
    with suppress(yaml.YAMLError):
        value = yaml.safe_load(value) if isinstance(value, str) else value
    if not isinstance(value, Mapping | None):
        raise ConfigError(f"{name} must map names to values, but is a {type(value).__name__}.")
    return dict(value or {})
