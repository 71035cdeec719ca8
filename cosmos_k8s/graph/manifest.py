"""Reads dbt's manifest.json into a `Graph`.

Airflow does this at the start of every task, so only the fields declared here are decoded. Macros, columns and
compiled code, which are most of the file, are skipped.
"""

import json
import os
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cosmos_k8s.errors import ManifestError
from cosmos_k8s.graph.memory import collector_paused
from cosmos_k8s.graph.nodes import DbtNode, Graph
from cosmos_k8s.settings.config import DbtResourceType

# A model with two tests takes 6 to 25 kB, so this is 40,000 models at the least.
MAX_MANIFEST_BYTES = 1 << 30

_T = TypeVar("_T")

_SCHEMA_VERSION = "12"  # dbt 1.10 to 1.12 all write it
_SCHEMA_URL = re.compile(r"/dbt/(?P<artifact>[\w-]+)/v(?P<version>\d+)\.json$")
_REGENERATE = "Run `dbt parse` and use the target/manifest.json that it writes."
_TYPES = {kind.value: kind for kind in DbtResourceType}
_WITH_CODE = frozenset({DbtResourceType.MODEL, DbtResourceType.SNAPSHOT, DbtResourceType.TEST})


class _Metadata(msgspec.Struct):
    dbt_schema_version: str
    dbt_version: str = ""
    project_name: str | None = None
    adapter_type: str | None = None


class _DependsOn(msgspec.Struct, frozen=True, gc=False):
    nodes: tuple[str, ...] = ()


class _GenericTest(msgspec.Struct, gc=False):
    name: str


class _Period(msgspec.Struct, gc=False):
    count: int | None = None
    period: str | None = None


class _Freshness(msgspec.Struct, gc=False):
    warn_after: _Period | None = None
    error_after: _Period | None = None


class _Node(msgspec.Struct, gc=False):
    resource_type: str
    name: str
    package_name: str
    fqn: tuple[str, ...]
    original_file_path: str
    patch_path: str | None = None
    depends_on: _DependsOn = _DependsOn()
    tags: list[str] | str | None = None
    config: dict[str, Any] = {}
    description: str | None = None
    database: str | None = None
    schema: str | None = None
    alias: str | None = None
    identifier: str | None = None
    source_name: str | None = None
    freshness: _Freshness | None = None
    access: str | None = None
    version: str | int | float | None = None
    latest_version: str | int | float | None = None
    test_metadata: _GenericTest | None = None
    raw_code: str = ""


class _Header(msgspec.Struct):
    metadata: _Metadata


class _Manifest(_Header):
    nodes: dict[str, _Node]
    sources: dict[str, _Node]
    unit_tests: dict[str, _Node] = {}
    functions: dict[str, _Node] = {}
    exposures: dict[str, _Node] = {}
    metrics: dict[str, _Node] = {}
    semantic_models: dict[str, _Node] = {}
    saved_queries: dict[str, _Node] = {}
    selectors: dict[str, dict[str, Any]] = {}


def load_manifest(path: str | os.PathLike[str]) -> Graph:
    """Read a manifest from a local file."""
    try:
        with Path(path).open("rb") as file:
            check_size(size := os.fstat(file.fileno()).st_size, str(path))
            data = file.read(size or MAX_MANIFEST_BYTES + 1)  # a pipe has no size to check beforehand
    except FileNotFoundError:
        raise ManifestError(f"The manifest {path} does not exist. {_REGENERATE}") from None
    except IsADirectoryError:
        raise ManifestError(f"The manifest {path} is a folder. {_REGENERATE}") from None
    except OSError as error:
        raise ManifestError(f"The manifest {path} cannot be read: {error.strerror}. Check its path and mode.") from None
    return decode_manifest(data, str(path))


def check_size(size: int, origin: str) -> None:
    """Refuse a manifest past the limit. Callers that know its size use this before they read it."""
    if size > MAX_MANIFEST_BYTES:
        raise ManifestError(
            f"The manifest {origin} is larger than the limit of {MAX_MANIFEST_BYTES >> 20} MiB. Write it with "
            "`dbt parse`, which leaves out compiled code, or split the project."
        )


@collector_paused()
def decode_manifest(data: bytes, origin: str) -> Graph:
    """Decode a manifest's bytes. `origin` names the file in errors."""
    check_size(len(data), origin)
    manifest = _decode(data, origin)
    metadata = manifest.metadata
    _check_schema(metadata, origin)
    adapter_type = metadata.adapter_type or ""
    found = manifest.nodes | manifest.sources | manifest.unit_tests | manifest.functions
    found |= manifest.exposures | manifest.metrics | manifest.semantic_models | manifest.saved_queries
    nodes = {}
    for unique_id in sorted(found):  # dbt's order depends on the file system and on partial parsing
        raw = found[unique_id]
        if raw.resource_type not in _TYPES:
            raise ManifestError(
                f"The manifest {origin} holds {unique_id}, of the unknown type {raw.resource_type!r}. "
                "Write it with dbt-core 1.10 to 1.12."
            )
        if raw.config.get("enabled", True):
            nodes[unique_id] = _to_node(unique_id, raw)
    return Graph(metadata.project_name or "", adapter_type, metadata.dbt_version, nodes, manifest.selectors)


def _decode(data: bytes, origin: str) -> _Manifest:
    if not data or data.isspace():
        raise ManifestError(f"The manifest {origin} is empty. {_REGENERATE}")
    try:
        try:
            return _parse(data, _Manifest)
        except msgspec.ValidationError:
            # Another artifact or version is the likelier cause, and the more useful message.
            _check_schema(_parse(data, _Header).metadata, origin)
            raise
    except msgspec.ValidationError as error:
        raise ManifestError(f"{origin} is not a dbt manifest ({error}). {_REGENERATE}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ManifestError(f"The manifest {origin} is cut short or is not JSON ({error}). {_REGENERATE}") from None


def _parse(data: bytes, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        if isinstance(error, msgspec.ValidationError) or "truncated" in str(error):
            raise
    # dbt writes YAML's .nan and .inf as NaN and Infinity, which only Python's slower, laxer parser reads.
    return msgspec.convert(json.loads(data), kind)


def _check_schema(metadata: _Metadata, origin: str) -> None:
    schema = _SCHEMA_URL.search(metadata.dbt_schema_version)
    if schema and schema["artifact"] != "manifest":
        raise ManifestError(f"{origin} is dbt's {schema['artifact']} artifact, not a manifest. {_REGENERATE}")
    if not schema or schema["version"] != _SCHEMA_VERSION:
        raise ManifestError(
            f"The manifest {origin} has the schema {metadata.dbt_schema_version!r}, from dbt {metadata.dbt_version}; "
            f"only v{_SCHEMA_VERSION} is supported. Write it with `dbt parse` from dbt-core 1.10 to 1.12."
        )


def _to_node(unique_id: str, raw: _Node) -> DbtNode:
    kind = _TYPES[raw.resource_type]
    tags = raw.config.get("tags") if kind is DbtResourceType.UNIT_TEST else raw.tags
    limits = (raw.freshness.warn_after, raw.freshness.error_after) if raw.freshness else ()
    return DbtNode(
        unique_id=unique_id,
        resource_type=kind,
        dbt_name=raw.name,
        package_name=raw.package_name,
        fqn=raw.fqn,
        depends_on=raw.depends_on.nodes,
        original_file_path=raw.original_file_path.replace("\\", "/"),
        patch_path=raw.patch_path and raw.patch_path.replace("\\", "/"),
        tags=() if not tags else (tags,) if isinstance(tags, str) else tuple(sorted(tags)),
        config=raw.config,
        description=raw.description or "",
        database=raw.database,
        schema=raw.schema,
        alias=raw.alias or raw.identifier,
        source_name=raw.source_name,
        has_freshness=kind is DbtResourceType.SOURCE
        and any(limit and limit.count is not None and limit.period for limit in limits),
        access=raw.access,
        version=raw.version,
        latest_version=raw.latest_version,
        generic_test_name=raw.test_metadata.name if raw.test_metadata else None,
        is_blank=kind in _WITH_CODE and not raw.raw_code.strip(),
    )
