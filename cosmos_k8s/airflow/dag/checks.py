"""Refuses settings that are each valid, but cannot work together in a DbtDag or DbtTaskGroup."""

from airflow.sdk import DAG

from cosmos_k8s.airflow.task.store import store_of
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.graph.methods import check_state_selectors
from cosmos_k8s.graph.nodes import TEST_TYPES
from cosmos_k8s.settings.config import ExecutionConfig, InvocationMode, ProfileConfig, ProjectConfig, RenderConfig


def check_configs(
    dag: DAG, project: ProjectConfig, profile: ProfileConfig, execution: ExecutionConfig, render: RenderConfig
) -> None:
    configs = {ProjectConfig: project, ProfileConfig: profile, ExecutionConfig: execution, RenderConfig: render}
    for kind, config in configs.items():
        if not isinstance(config, kind):
            given = f"{type(config).__module__}.{type(config).__name__}"
            raise ConfigError(f"Expected a {kind.__name__} from cosmos_k8s, but was given {given}.")
    if dag.fail_fast:
        raise ConfigError(
            "Airflow's fail_fast forbids finish, which must run after a failure. Drop it from the DAG; "
            "dbt's own flag is operator_args={'fail_fast': True}."
        )
    if not TEST_TYPES.isdisjoint(render.node_converters):
        raise ConfigError(
            "node_converters cannot replace tests, which share tasks with their models. "
            "Use TestBehavior.NONE and add test tasks of your own."
        )
    check_state_selectors(render.state_select)
    if render.state_select and not store_of(execution):
        raise ConfigError("state_select needs a place to keep the state; set ExecutionConfig.artifact_store.")
    if render.state_select and execution.invocation_mode is InvocationMode.SUBPROCESS:
        raise ConfigError("state_select needs dbt as a library; use InvocationMode.DBT_RUNNER.")
