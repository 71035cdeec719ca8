"""Small graphs written out in a test, for shapes that the awkward project lacks."""

from cosmos_k8s.graph.nodes import DbtNode, Graph
from cosmos_k8s.graph.plan import build_plan
from cosmos_k8s.settings.config import DbtResourceType, RenderConfig


def node(name, *parents, kind="model", package="p", folder="models", **fields):
    """A parent is a unique id, or the name of a model in the root package."""
    return DbtNode(
        unique_id=f"{kind}.{package}.{name}",
        resource_type=DbtResourceType(kind),
        dbt_name=name,
        package_name=package,
        fqn=(package, *folder.split("/")[1:], name),
        original_file_path=f"{folder}/{name}.sql",
        depends_on=tuple(parent if "." in parent else f"model.p.{parent}" for parent in parents),
        **fields,
    )


def graph(*nodes, dbt_version="1.11.17", selectors=None):
    by_id = dict(sorted((one.unique_id, one) for one in nodes))
    return Graph("p", "postgres", dbt_version, by_id, selectors or {})


def tasks(project, **settings):
    return {task.id: task for task in build_plan(project, RenderConfig(**settings)).tasks}
