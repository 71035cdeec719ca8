"""A dbt project as values: its nodes, and the graph that holds them.

Users' callables receive `DbtNode`, so its attributes keep the names that astronomer-cosmos gives them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import msgspec

from cosmos_k8s.errors import ConfigError
from cosmos_k8s.settings.config import DbtResourceType

TEST_TYPES = frozenset({DbtResourceType.TEST, DbtResourceType.UNIT_TEST})


class DbtNode(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One enabled dbt resource. Paths use forward slashes and are relative to the node's own package."""

    unique_id: str
    resource_type: DbtResourceType
    dbt_name: str = ""  # dbt's own `name`: no version, source name or test hash
    package_name: str = ""
    fqn: tuple[str, ...] = ()
    depends_on: tuple[str, ...] = ()
    original_file_path: str = ""
    patch_path: str | None = None  # the YAML file that describes it, as package://path
    tags: tuple[str, ...] = ()
    config: dict[str, Any] = {}
    description: str = ""
    database: str | None = None
    schema: str | None = None
    alias: str | None = None  # the table's name; a source's `identifier`
    source_name: str | None = None
    has_freshness: bool = False
    access: str | None = None
    version: str | int | float | None = None
    latest_version: str | int | float | None = None
    generic_test_name: str | None = None
    is_blank: bool = False  # it has no code, or belongs to another project: dbt lists it and never runs it

    def __hash__(self) -> int:
        return hash(self.unique_id)

    @property
    def resource_name(self) -> str:
        """The unique id without its type and package: `customers.v2`, `shop.raw_orders`."""
        return self.unique_id.split(".", 2)[-1]

    @property
    def name(self) -> str:
        """The stem of the node's task id: `customers_v2`, `shop_raw_orders`."""
        return self.resource_name.replace(".", "_")

    @property
    def file_path(self) -> PurePosixPath:
        return PurePosixPath(self.original_file_path)

    @property
    def meta(self) -> dict[str, Any]:
        """The settings under `meta.cosmos`. The rest of dbt's meta is in `config["meta"]`."""
        settings = (self.config.get("meta") or {}).get("cosmos")
        if settings is None:
            return {}
        if not isinstance(settings, dict):
            raise ConfigError(
                f"meta.cosmos of {self.unique_id} is a {type(settings).__name__}; "
                "make it a mapping, such as {operator_kwargs: {retries: 2}}."
            )
        return settings

    @property
    def owner(self) -> str:
        """`meta.owner` as Airflow writes owners: several are joined by commas. Empty if there is none."""
        owner = (self.config.get("meta") or {}).get("owner")
        if isinstance(owner, dict):
            owner = owner.get("name") or owner.get("email")
        return ", ".join(map(str, owner)) if isinstance(owner, list) else str(owner or "")

    @property
    def is_test(self) -> bool:
        return self.resource_type in TEST_TYPES

    @property
    def is_ephemeral(self) -> bool:
        return self.config.get("materialized") == "ephemeral"

    @property
    def has_table(self) -> bool:
        return not self.is_test or bool(self.config.get("store_failures"))


@dataclass(frozen=True)
class Graph:
    """The enabled nodes of a project, ordered by unique id, and its YAML selectors."""

    project_name: str
    adapter_type: str
    dbt_version: str
    nodes: dict[str, DbtNode] = field(repr=False)
    selectors: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)

    def __deepcopy__(self, memo: object) -> "Graph":
        return self  # Airflow deep-copies tasks, and each one refers to the whole graph
