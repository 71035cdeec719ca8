"""The demo's DAG file, and the connection that it builds in."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from cosmos_k8s.errors import ProfileError
from cosmos_k8s.profiles.build import choose_mapping
from cosmos_k8s.profiles.connection import parse_connection
from cosmos_k8s.profiles.mapping import build_target
from cosmos_k8s.sandbox.postgres import HOST
from cosmos_k8s.settings.config import ExecutionMode
from cosmos_k8s.settings.config import SourceRenderingBehavior as Sources

DAG_ID = "demo"
CONN_ID = "warehouse"
SCHEMA = {"schema": "analytics"}


@dataclass(frozen=True)
class Warehouse:
    adapter: str
    connection: dict[str, Any] = field(repr=False)
    profile_args: dict[str, str]
    in_cluster: bool


def own_warehouse() -> Warehouse:
    login = {"login": "warehouse", "password": secrets.token_hex(16)}
    connection = {"conn_type": "postgres", "host": HOST, "port": 5432, "schema": "warehouse", **login}
    return Warehouse("postgres", connection, SCHEMA, in_cluster=True)


def given_warehouse(text: str) -> Warehouse:
    """Models go into the schema that the connection names, or else into `analytics`."""
    parsed = parse_connection(text)
    mapping = choose_mapping(parsed, None)
    profile_args: dict[str, str] = {}
    try:
        build_target(mapping, parsed, profile_args)
    except ProfileError:
        profile_args = SCHEMA
        build_target(mapping, parsed, profile_args)
    extra = {key.removeprefix("extra."): value for key, value in parsed.values.items() if key.startswith("extra.")}
    fields = {key: value for key, value in parsed.values.items() if not key.startswith("extra.")}
    connection = {"conn_type": parsed.conn_type, "extra": extra, **fields}
    return Warehouse(mapping.type, connection, profile_args, in_cluster=False)


def dag_source(
    project: dict[str, str], execution: dict[str, str], warehouse: Warehouse, mode: ExecutionMode, sources: Sources
) -> str:
    return f"""\
from cosmos_k8s import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig

dag = DbtDag(
    dag_id={DAG_ID!r},
    schedule=None,
    project_config=ProjectConfig(**{project!r}),
    profile_config=ProfileConfig(conn_id={CONN_ID!r}, profile_args={warehouse.profile_args!r}),
    execution_config=ExecutionConfig(execution_mode={mode.value!r}, **{execution!r}),
    render_config=RenderConfig(source_rendering_behavior={sources.value!r}),
)
"""
