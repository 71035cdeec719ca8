"""Turns a plan into Airflow tasks and wires them: prepare, then the nodes, then finish and done.

Airflow runs this again at the start of every task, so the work for each task is small, and most is left until needed.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, cast

from airflow.providers.cncf.kubernetes.secret import Secret
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import BaseOperator, TaskGroup, get_parsing_context

from cosmos_k8s.airflow.compat.lazy_tasks import LazyTasks, can_be_lazy
from cosmos_k8s.airflow.compat.operator_copies import OperatorFactory
from cosmos_k8s.airflow.dag.checks import check_configs
from cosmos_k8s.airflow.dag.groups import Groups
from cosmos_k8s.airflow.dag.loading import load_graph
from cosmos_k8s.airflow.defaults import default_sizes
from cosmos_k8s.airflow.operators.base import DbtOperator
from cosmos_k8s.airflow.operators.finish import DbtFinishOperator
from cosmos_k8s.airflow.operators.nodes import DbtNodeOperator
from cosmos_k8s.airflow.operators.prepare import DbtPrepareOperator
from cosmos_k8s.airflow.task.arguments import DBT_ARGUMENTS
from cosmos_k8s.airflow.task.assets import declare_assets
from cosmos_k8s.airflow.task.dag_run import RunLayout
from cosmos_k8s.airflow.task.form import add_form, params_withheld
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.graph.memory import collector_paused
from cosmos_k8s.graph.names import RESERVED_IDS
from cosmos_k8s.graph.nodes import DbtNode
from cosmos_k8s.graph.plan import PlannedTask, build_plan
from cosmos_k8s.settings.config import ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig
from cosmos_k8s.settings.layers import Settings, TaskSettings
from cosmos_k8s.settings.values import detached

Placed = BaseOperator | TaskGroup | list[BaseOperator | TaskGroup]

_RESERVED = {"self", "task_id", "dag", "task_group", "project_config", "profile_config", "execution_config"}


class Builder:
    """Fills a group, which for a DbtDag is the DAG's root group."""

    prepare: BaseOperator
    finish: BaseOperator
    done: BaseOperator

    def __init__(
        self,
        root: TaskGroup,
        project: ProjectConfig,
        profile: ProfileConfig,
        execution: ExecutionConfig,
        render: RenderConfig,
    ) -> None:
        check_configs(root.dag, project, profile, execution, render)
        self._root, self._dag = root, root.dag
        self._project, self._profile, self._execution, self._render = project, profile, execution, render
        graph = load_graph(project, profile, execution, render, self._dag)
        self.plan = build_plan(graph, render, execution.test_indirect_selection, project.project_name)
        self._form = root.is_root if render.trigger_form is None else render.trigger_form
        self._run = RunLayout(self.plan, render, root.child_id(""), self._form)
        self._groups = Groups(root, self.plan, render.group_nodes_by_folder)
        self._placed: dict[str, BaseOperator | TaskGroup] = {}
        self._views: list[LazyTasks] = []
        self._factories: dict[TaskSettings, OperatorFactory[DbtNodeOperator]] = {}

    def build(self, operator_args: Mapping[str, Any], on_warning_callback: Callable[..., Any] | None) -> None:
        """Make every task and every edge, or only those that the task about to run needs."""
        if on_warning_callback:
            operator_args = {**operator_args, "on_warning_callback": on_warning_callback}
        known = _operator_arguments()
        self._settings = settings = Settings(operator_args, self._execution, self._profile, known, default_sizes())
        tasks = self._needed_now()
        with params_withheld(self._dag), collector_paused():
            where: dict[str, Any] = {"dag": self._dag, "task_group": self._root}
            self.prepare = DbtPrepareOperator(
                task_id="prepare", run=self._run, **where, **self._keywords(settings.for_setup)
            )
            converted = self._make(tasks)
            last: dict[str, Any] = self._keywords(settings.for_setup) | {"trigger_rule": "all_done"}
            self.finish = DbtFinishOperator(task_id="finish", run=self._run, **where, **last)
            self.done = EmptyOperator(task_id="done", trigger_rule="none_failed_min_one_success", **where)
        for task, node, own in converted:  # users' code, which may read the DAG's params
            self._placed[task.id] = self._convert(task, node, own)
        self._wire(tasks)
        if self._form:
            add_form(self._dag)
        if len(tasks) < len(self.plan.tasks):
            self._dag.task_dict, self._root.children = LazyTasks(self._dag.task_dict), LazyTasks(self._root.children)
            self._views = [self._dag.task_dict, self._root.children]
            ids, children = [task.id for task in self.plan.tasks], map(self._groups.outermost, self.plan.tasks)
            for view, names in zip(self._views, (ids, children), strict=True):
                view.pending[self.complete] = set(map(self._run.prefix.__add__, [*RESERVED_IDS, *names]))

    @property
    def is_complete(self) -> bool:
        return not self._views

    def complete(self) -> None:
        """Make the tasks that `build` left out."""
        if not self.is_complete:
            while self._views:
                del self._views.pop().pending[self.complete]
            with params_withheld(self._dag), collector_paused():
                self._make([task for task in self.plan.tasks if task.id not in self._placed])
            self._wire(self.plan.tasks)

    def find(self, node: str) -> Placed:
        """Return a node's task, or the group of its own task and its tests'."""
        self.complete()
        tasks = self.plan.tasks_for(node)
        if len(tasks) == 1:
            return self._placed[tasks[0].id]
        return self._groups.made.get(tasks[0].groups) or [self._placed[task.id] for task in tasks]

    def _needed_now(self) -> Sequence[PlannedTask]:
        """The task about to run, with its neighbours so that its own edges are whole. When parsing, all."""
        running, prefix = get_parsing_context().task_id, self._run.prefix
        if running is None or self._render.node_converters or running.removeprefix(prefix) in RESERVED_IDS:
            return self.plan.tasks
        if not can_be_lazy(self._dag, self._root):
            return self.plan.tasks
        own = running.removeprefix(prefix)
        near = next(({own, *task.upstream} for task in self.plan.tasks if task.id == own), set())
        return [task for task in self.plan.tasks if task.id in near or own in task.upstream]

    def _make(self, tasks: Iterable[PlannedTask]) -> list[tuple[PlannedTask, DbtNode, TaskSettings]]:
        """Return those that are a converter's to make."""
        converted = []
        for task in tasks:
            node = task.node
            own = self._settings.for_node(node.unique_id, node.meta) if node else self._settings.for_node("", {})
            if node and not task.nodes and node.resource_type in self._render.node_converters:
                converted.append((task, node, own))
            else:
                self._placed[task.id] = self._node_task(task, own) if task.nodes else self._empty_task(task)
        return converted

    def _keywords(self, settings: TaskSettings) -> dict[str, Any]:
        keywords: dict[str, Any] = detached(dict(settings.arguments))
        if "secrets" in keywords:
            keywords["secrets"] = [_secret(item) for item in keywords["secrets"]]
        return keywords | {
            "project_config": self._project,
            "profile_config": settings.profile_config,
            "execution_config": self._execution,
        }

    def _node_keywords(self, settings: TaskSettings) -> dict[str, Any]:
        # Tasks that a run leaves out skip themselves, and their selected descendants must still run.
        return ({"trigger_rule": "none_failed"} if self._run.tolerates_skips else {}) | self._keywords(settings)

    def _node_task(self, task: PlannedTask, settings: TaskSettings) -> BaseOperator:
        if settings not in self._factories:
            self._factories[settings] = OperatorFactory(partial(self._construct, settings))
        name = task.display_name or settings.arguments.get("task_display_name")
        operator = self._factories[settings].make(*self._groups.place(task), name, planned=task)
        if self._render.emit_datasets:
            declare_assets(operator, self._profile, task.nodes)
        return self._labelled(operator, task)

    def _construct(self, settings: TaskSettings, **own: Any) -> DbtNodeOperator:
        keywords = self._node_keywords(settings) | own
        return DbtNodeOperator(dag=self._dag, run=self._run, own_pod=settings.own_pod, **keywords)

    def _empty_task(self, task: PlannedTask) -> BaseOperator:
        group, task_id = self._groups.place(task)
        # It cannot skip itself. This rule skips it only once all its parents have skipped, which keeps the order.
        rule: dict[str, Any] = {"trigger_rule": "none_failed_min_one_success"} if self._run.tolerates_skips else {}
        names: dict[str, Any] = {"task_id": task_id, "task_display_name": task.display_name or None}
        return self._labelled(EmptyOperator(dag=self._dag, task_group=group, **names, **rule), task)

    def _labelled(self, operator: BaseOperator, task: PlannedTask) -> BaseOperator:
        if task.node and task.node.description:
            operator.doc_md = task.node.description
        if task.node and self._render.enable_owner_inheritance and (owner := task.node.owner):
            operator.owner = owner
        return operator

    def _convert(self, task: PlannedTask, node: DbtNode, settings: TaskSettings) -> BaseOperator | TaskGroup:
        """Call the user's converter with Cosmos's keywords. If it makes nothing, an empty task keeps the order."""
        group, task_id = self._groups.place(task)
        render, arguments = self._render, self._node_keywords(settings)
        made = render.node_converters[node.resource_type](
            dag=self._dag,
            task_group=group,
            node=node,
            task_id=task_id,
            task_args=arguments,
            dbt_project_name=self._project.project_name or self.plan.graph.project_name,
            execution_mode=self._execution.execution_mode,
            test_indirect_selection=self._execution.test_indirect_selection,
            on_warning_callback=arguments.get("on_warning_callback"),
            test_behavior=render.test_behavior,
            source_pruning=render.source_pruning,
            source_rendering_behavior=render.source_rendering_behavior,
            normalize_task_id=render.normalize_task_id,
            normalize_task_display_name=render.normalize_task_display_name,
            enable_owner_inheritance=render.enable_owner_inheritance,
            detached_from_parent={},
        )
        made = getattr(made, "operator", made)  # a call of a @task function gives an XComArg
        if made is None or (isinstance(made, TaskGroup) and not made.children):
            return self._empty_task(task)
        if not hasattr(made, "roots"):
            raise ConfigError(
                f"The node converter for {node.unique_id} returned a {type(made).__name__}; "
                "return a task, a task group or None."
            )
        if not isinstance(made, TaskGroup) and not made.has_dag():
            made.dag = self._dag
        return cast(BaseOperator | TaskGroup, made)  # or a mapped task, which is wired in the same way

    def _wire(self, tasks: Iterable[PlannedTask]) -> None:
        """Put finish and done below every task.

        The leaves alone would not do. Airflow marks a leaf as failed or skipped as soon as one parent is, so finish
        would start while another parent still ran, and done would miss that parent's failure.
        """
        members = [self.prepare]
        for task in tasks:
            placed = self._placed[task.id]
            for parent in map(self._placed.get, task.upstream) if task.upstream else [self.prepare]:
                if parent is not None:
                    _link(parent, placed)
            members += placed if isinstance(placed, TaskGroup) else [placed]
        for member in members:
            _link(member, self.finish)
            _link(member, self.done)
        _link(self.finish, self.done)


def _link(parent: BaseOperator | TaskGroup, child: BaseOperator | TaskGroup) -> None:
    if isinstance(parent, BaseOperator) and isinstance(child, BaseOperator):
        # All that `>>` does for two tasks of one DAG, without hashing the DAG for each edge.
        parent.downstream_task_ids.add(child.task_id)
        child.upstream_task_ids.add(parent.task_id)
    else:
        parent.set_downstream(child)


def _secret(item: Any) -> Any:
    if not isinstance(item, Mapping):
        return item
    if item.get("deploy_type") not in ("env", "volume") or "secret" not in item:
        raise ConfigError("Each of `secrets` needs `secret`, the Secret's name, and `deploy_type`, env or volume.")
    return Secret(**{"deploy_target": None, **item})


@cache
def _operator_arguments() -> frozenset[str]:
    """The names that operator_args may hold."""
    signatures = (inspect.signature(kind.__init__) for kind in DbtOperator.__mro__ if issubclass(kind, BaseOperator))
    named = {name for found in signatures for name, p in found.parameters.items() if p.kind is p.KEYWORD_ONLY}
    return frozenset(named.union(DBT_ARGUMENTS) - _RESERVED)
