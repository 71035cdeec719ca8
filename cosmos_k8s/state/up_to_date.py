"""What a run leaves for the next to compare with.

prepare stores a Basis before anything is built, and it vouches only for the nodes that the run leaves alone. The others
are up to date only once that run's merged results say so. A run that dies at any point thus leaves them owed.

A task that writes outside that order, because it was cleared or is in a backfill, first leaves a Touch. Its nodes are
then owed until a Basis has taken note of it.
"""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from cosmos_k8s.protocol.records import GOOD_STATUSES
from cosmos_k8s.state.artifacts import MANIFEST, RUN_RESULTS, SOURCES, artifacts

# All that dbt needs of a node to defer to it.
_PLACE = frozenset(
    {"database", "schema", "alias", "relation_name", "name", "unique_id", "resource_type", "package_name", "fqn"}
    | {"path", "original_file_path", "checksum", "config"}
)


class Basis(msgspec.Struct, frozen=True, kw_only=True):
    """state.json."""

    invocation_id: str
    dbt_version: str
    manifest_sha256: str
    state_select: list[str]
    address: dict[str, Any]
    relations: dict[str, str]
    up_to_date: list[str]
    freshness: list[dict[str, Any]]  # the rows of sources.json, from before anything was built
    touches: list[str]  # the ids of those that it has taken into account


class Touch(msgspec.Struct, frozen=True):
    id: str
    nodes: list[str]


@dataclass(frozen=True)
class State:
    run_id: str
    basis: Basis
    built: frozenset[str]
    files: dict[str, str]  # for dbt's --state

    def up_to_date(self, touches: Iterable[Touch]) -> set[str]:
        seen = set(self.basis.touches)
        touched = {uid for touch in touches if touch.id not in seen for uid in touch.nodes}
        return {*self.basis.up_to_date, *self.built} - touched


def digest(manifest: bytes) -> str:
    return hashlib.sha256(manifest).hexdigest()


def recall(run_id: str, stored: bytes | None, manifest: bytes | None, merged: bytes | None) -> State | None:
    """Return None unless the basis and its manifest are there and belong together."""
    if stored is None or manifest is None:
        return None
    basis = msgspec.json.decode(stored, type=Basis)
    if digest(manifest) != basis.manifest_sha256:
        return None
    results = msgspec.json.decode(merged) if merged else None
    # A prepare that ran again in the same DAG run has made the results before it void.
    rows = results["results"] if results and results["metadata"]["invocation_id"] == basis.invocation_id else []
    good = (row["unique_id"] for row in rows if _is_good(row))
    written = artifacts([*rows, *basis.freshness], basis.dbt_version, basis.invocation_id)
    files = {name: msgspec.json.encode(written[name]).decode() for name in (RUN_RESULTS, SOURCES)}
    return State(run_id, basis, frozenset(good), files | {MANIFEST: manifest.decode()})


def manifest_of(manifest: str, unique_ids: Collection[str]) -> dict[str, Any]:
    """A manifest that dbt can defer to, with only these nodes."""
    parts = msgspec.json.decode(manifest, type=dict[str, msgspec.Raw])
    nodes = msgspec.json.decode(parts["nodes"], type=dict[str, msgspec.Raw])
    kept = {uid: _placed(msgspec.json.decode(nodes[uid])) for uid in unique_ids if uid in nodes}
    whole = {key: msgspec.json.decode(parts[key]) for key in ("metadata", "functions") if key in parts}
    return {key: {} for key in parts} | whole | {"nodes": kept}


def narrowed(manifest: dict[str, Any], unique_ids: Iterable[str]) -> str:
    nodes = {uid: manifest["nodes"][uid] for uid in unique_ids if uid in manifest["nodes"]}
    return msgspec.json.encode(manifest | {"nodes": nodes}).decode()


def _placed(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key in _PLACE}


def _is_good(row: dict[str, Any]) -> bool:
    return row["status"] in GOOD_STATUSES and not (row.get("batch_results") or {}).get("failed")
