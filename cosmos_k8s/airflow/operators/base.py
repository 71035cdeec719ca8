"""The base of every dbt task: KubernetesPodOperator's arguments and dbt's, with a verdict that comes from results."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import yaml
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import XComArg

from cosmos_k8s.airflow.assignment import Assignment, Outcome
from cosmos_k8s.airflow.attempt import Attempt
from cosmos_k8s.airflow.compat.versions import exceptions
from cosmos_k8s.airflow.local_attempt import LocalAttempt
from cosmos_k8s.airflow.task import pod_request
from cosmos_k8s.airflow.task.assets import emit_assets
from cosmos_k8s.airflow.task.connections import load_profile
from cosmos_k8s.airflow.task.publishing import call_back, publish
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.errors import ConfigError, CosmosK8sError
from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.execution.results import Report
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.settings.config import ExecutionConfig, ProfileConfig, ProjectConfig
from cosmos_k8s.settings.values import Verbatim, detached
from cosmos_k8s.state.paths import Places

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


class DbtOperator(KubernetesPodOperator):
    """Subclasses say what to run in `assign`. docs/reference/operators.md describes the arguments."""

    template_fields: Sequence[str] = (*KubernetesPodOperator.template_fields, *_TEMPLATED, "compiled_sql")
    template_fields_renderers = KubernetesPodOperator.template_fields_renderers | {"compiled_sql": "sql"}
    ui_color = "#ffe3d6"
    compiled_sql = ""
    # Older providers lack these arguments.
    on_kill_action: Any = "delete_pod"
    log_events_on_startup = True
    _report: Report | None = None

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
        interceptors: Sequence[Callable[[Any, "DbtOperator"], None]] | None = None,
        on_warning_callback: Callable[[Any], Any] | None = None,
        callback: Callback | Sequence[Callback] | None = None,
        callback_args: Mapping[str, Any] | None = None,
        event_time_start: str | None = None,
        event_time_end: str | None = None,
        install_deps: bool | None = None,
        max_memory: str | None = None,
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
        self._attempt: Attempt | LocalAttempt | None = None

    @property
    def places(self) -> Places:
        return Places(self.dag_id)

    def assign(self, context: Any) -> Assignment | None:
        """Return the work for a pod, or None if none is needed."""
        raise NotImplementedError

    def conclude(self, context: Any, work: Assignment, outcome: Outcome) -> None:
        """Act on the outcome. Raising its failure fails the task."""
        if outcome.failure:
            raise outcome.failure
        emit_assets(self, context, outcome.report)

    def execute(self, context: Any) -> Any:
        return self._perform(context, None)

    def trigger_reentry(self, context: Any, event: dict[str, Any]) -> Any:
        """The event only says that there is something to look at. The pod says what."""
        return self._perform(context, event)

    def on_kill(self) -> None:
        self._killed = True
        if self._attempt:
            self._attempt.interrupt()

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        """The provider also asks this of a task that has failed."""
        from cosmos_k8s.airflow.task.openlineage import operator_lineage

        return operator_lineage(self._report or Report())

    def render_pod(self) -> str:
        """Return the task's pod as YAML, without running it. Templates are left as they are."""
        return pod_request.show(pod_request.sample(self, None))

    def dry_run(self) -> None:
        print(self.render_pod())

    def render_template(self, content: Any, *args: Any, **kwargs: Any) -> Any:
        # Plain text skips Jinja, which in native mode would turn `cpu: "1"` into a number.
        if isinstance(content, Verbatim) or (isinstance(content, str) and "{" not in content):
            return str(content) if isinstance(content, Verbatim) else content
        return super().render_template(content, *args, **kwargs)

    def cluster(self, namespace: str) -> Cluster:
        return Cluster(self.client, self._reconnect, namespace)

    def resolve(self, context: Any) -> Profile:
        """Run the interceptors on this task's own copies of vars and env, then read the profile."""
        self.vars, self.env = copy.deepcopy(_mapping(self.vars, "vars")), dict(_mapping(self.env, "env"))
        for interceptor in self.interceptors:
            interceptor(context, self)
        profile = load_profile(self.profile_config)
        for note in profile.notes:
            self.log.warning("%s", note)
        return profile

    def _reconnect(self) -> Any:
        for name in ("hook", "client"):
            vars(self).pop(name, None)
        return self.client

    def _perform(self, context: Any, event: dict[str, Any] | None) -> Any:
        summary = None
        changeable = (name for name in self.template_fields if self.interceptors and name != "compiled_sql")
        rendered = {name: detached(getattr(self, name)) for name in changeable}
        try:
            if work := self.assign(context):
                has_pods = self.execution_config.execution_mode.has_pods
                self._attempt = Attempt(self, context, work, event) if has_pods else LocalAttempt(self, context, work)
                outcome = self._attempt.run()
                self._report, summary = outcome.report, publish(self, context, outcome, work.job.invocation_id)
                if self.callback and work.job.role in ("nodes", "command") and outcome.report.results:
                    self._call_back(context, outcome)
                if (code := outcome.exit_code(self.base_container_name)) is not None and code in self.skip_on_exit_code:
                    raise exceptions.AirflowSkipException(f"dbt's exit code {code} is in skip_on_exit_code.")
                self.conclude(context, work, outcome)
        except CosmosK8sError as error:
            curable = isinstance(error, Failure) and error.retry
            raise (exceptions.AirflowException if curable else exceptions.AirflowFailException)(str(error)) from None
        finally:
            # Airflow stores the rendered fields again, and an interceptor may have added a secret.
            vars(self).update(rendered)
        if self._killed:
            raise exceptions.AirflowException("Airflow told the task to stop.")
        return summary if self.do_xcom_push else None

    def _call_back(self, context: Any, outcome: Outcome) -> None:
        try:
            call_back(self, context, outcome.report)
        except Exception:
            if not outcome.failure:
                raise
            self.log.exception("callback failed.")  # dbt's failure decides on a retry, and is what alerts must carry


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
