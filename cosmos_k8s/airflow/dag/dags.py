"""DbtDag and DbtTaskGroup: what a DAG file makes, and how its author finds a node's task afterwards."""

import sys
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from airflow.sdk import DAG, BaseOperator, TaskGroup

from cosmos_k8s.airflow.dag.builder import Builder, Placed
from cosmos_k8s.graph.nodes import DbtNode
from cosmos_k8s.graph.plan import Plan
from cosmos_k8s.settings.config import ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig


@dataclass(frozen=True)
class DbtGraph:
    """The project as a DAG's author sees it, under Cosmos's names."""

    plan: Plan

    @property
    def nodes(self) -> Mapping[str, DbtNode]:
        """Every enabled node of the project."""
        return self.plan.graph.nodes

    @cached_property
    def filtered_nodes(self) -> dict[str, DbtNode]:
        """The nodes that have a task here. Each is a key of `tasks_map`."""
        return {unique_id: self.nodes[unique_id] for unique_id in self.plan.tasks_by_node}

    @cached_property
    def tests_per_model(self) -> dict[str, list[str]]:
        """The tests that run here, under each node that they test."""
        tests: dict[str, list[str]] = {}
        for node in self.filtered_nodes.values():
            for parent in node.depends_on if node.is_test else ():
                tests.setdefault(parent, []).append(node.unique_id)
        return tests


class _DbtTasks:
    """What DbtDag and DbtTaskGroup share once they are built."""

    _builder: Builder

    @cached_property
    def dbt_graph(self) -> DbtGraph:
        return DbtGraph(self._builder.plan)

    @cached_property
    def tasks_map(self) -> dict[str, Placed]:
        """Each node's task by unique id. A node with a task for its tests gives the group that holds both."""
        return {unique_id: self.task_for(unique_id) for unique_id in self._builder.plan.tasks_by_node}

    def task_for(self, node: str) -> Placed:
        """Return a node's entry in `tasks_map`, given its unique id or a name that only it has."""
        return self._builder.find(node)


class DbtDag(_DbtTasks, DAG):
    """A DAG that runs a dbt project, one task for each node. Other keywords go to Airflow's DAG."""

    def __init__(
        self,
        dag_id: str,
        *,
        project_config: ProjectConfig,
        profile_config: ProfileConfig,
        execution_config: ExecutionConfig | None = None,
        render_config: RenderConfig | None = None,
        operator_args: Mapping[str, Any] | None = None,
        on_warning_callback: Callable[..., Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if getattr(render_config, "state_select", None):
            kwargs.setdefault("max_active_runs", 1)  # each run starts from what the one before has built
        super().__init__(dag_id, **kwargs)
        self.fileloc = sys._getframe(1).f_code.co_filename  # Airflow took this module for the DAG file
        self._builder = Builder(
            self.task_group,
            project_config,
            profile_config,
            execution_config or ExecutionConfig(),
            render_config or RenderConfig(),
        )
        self._builder.build(operator_args or {}, on_warning_callback)


class DbtTaskGroup(_DbtTasks, TaskGroup):
    """A dbt project as one group of a larger DAG. Other keywords go to Airflow's TaskGroup."""

    def __init__(
        self,
        group_id: str = "dbt_task_group",
        *,
        project_config: ProjectConfig,
        profile_config: ProfileConfig,
        execution_config: ExecutionConfig | None = None,
        render_config: RenderConfig | None = None,
        operator_args: Mapping[str, Any] | None = None,
        on_warning_callback: Callable[..., Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(group_id, **kwargs)
        self._builder = Builder(
            self, project_config, profile_config, execution_config or ExecutionConfig(), render_config or RenderConfig()
        )
        self._builder.build(operator_args or {}, on_warning_callback)

    def get_roots(self) -> Generator[BaseOperator, None, None]:
        yield from super().get_roots() if self._builder.is_complete else [self._builder.prepare]

    def get_leaves(self) -> Generator[BaseOperator, None, None]:
        """Count finish as a leaf, so that a next task with `all_done` waits for it.

        Airflow marks done as failed at the first failure, while other models and the hooks have yet to run.
        """
        yield from super().get_leaves() if self._builder.is_complete else [self._builder.done]
        yield self._builder.finish
