"""Run dbt from Airflow on Kubernetes. These names, and the ones that docs/reference/profiles.md gives for a mapping of
your own, are the public interface.

Each is imported when first used, so that the command line starts without Airflow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cosmos_k8s.settings.from_cosmos import replacement

if TYPE_CHECKING:
    from cosmos_k8s.airflow.dag.dags import DbtDag as DbtDag
    from cosmos_k8s.airflow.dag.dags import DbtTaskGroup as DbtTaskGroup
    from cosmos_k8s.airflow.dag.schedule import upstream_assets as upstream_assets
    from cosmos_k8s.airflow.operators.commands import *  # noqa: F403
    from cosmos_k8s.airflow.task.assets import dbt_asset as dbt_asset
    from cosmos_k8s.graph.nodes import DbtNode as DbtNode
    from cosmos_k8s.settings.config import *  # noqa: F403

_EXPORTS = {
    "airflow.task.assets": ["dbt_asset"],
    "airflow.dag": ["DbtDag", "DbtTaskGroup"],
    "airflow.dag.schedule": ["upstream_assets"],
    "airflow.operators.commands": [
        "DbtBuildOperator",
        "DbtCloneOperator",
        "DbtDocsOperator",
        "DbtRunOperationOperator",
        "DbtRunOperator",
        "DbtSeedOperator",
        "DbtSnapshotOperator",
        "DbtSourceFreshnessOperator",
        "DbtTestOperator",
    ],
    "settings.config": [
        "DbtResourceType",
        "ExecutionConfig",
        "ExecutionMode",
        "InvocationMode",
        "LoadMode",
        "ProfileConfig",
        "ProjectConfig",
        "RenderConfig",
        "SourceRenderingBehavior",
        "TestBehavior",
        "TestIndirectSelection",
    ],
    "graph.nodes": ["DbtNode"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if advice := replacement(__name__, name):
            raise ImportError(f"There is no {name} here. {advice}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
