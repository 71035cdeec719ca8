"""A project's vars and environment for the parse that draws a DAG, when there is no run yet to render them.

They are rendered as for a manual run at today's midnight, so they have their real form and change once a day at most.
"""

from collections.abc import Mapping
from typing import Any

import pendulum
from airflow.sdk import DAG, XComArg

from cosmos_k8s.airflow.compat.context import sample_context
from cosmos_k8s.settings.config import ProjectConfig


def render_project(project: ProjectConfig, dag: DAG | None) -> tuple[ProjectConfig, ProjectConfig, list[str]]:
    """Return the project without the values that only a run knows, the project with their text, and their names."""
    unknown: dict[str, None] = {}

    def render(value: Any, name: str, keep: bool) -> Any:
        if isinstance(value, Mapping):
            items = {key: render(item, f"{name}.{key}", keep) for key, item in value.items()}
            return {key: item for key, item in items.items() if keep or f"{name}.{key}" not in unknown}
        if isinstance(value, list | tuple):
            return [render(item, f"{name}[{index}]", keep) for index, item in enumerate(value)]
        if not (isinstance(value, XComArg) or (isinstance(value, str) and "{" in value)):
            return value
        if (result := _rendered(value, dag)) is None:
            unknown[name] = None
            return str(value)
        return result

    given = {"dbt_vars": project.dbt_vars, "env_vars": project.env_vars}
    with_text, without = (
        project.model_copy(update={name: render(values, name, keep) for name, values in given.items()})
        for keep in (True, False)
    )
    return without, with_text, list(unknown)


def _rendered(template: str | XComArg, dag: DAG | None) -> Any:
    dag = dag or DAG("cosmos_k8s")
    context = sample_context(dag, pendulum.today("UTC"), "manual__parse")
    try:
        result = dag.get_template_env().from_string(template).render(context) if isinstance(template, str) else None
        return None if str(result) == "None" else result  # str() also raises for a native value that is undefined
    except Exception:  # a macro can raise anything, and the task will say so if it does there too
        return None
