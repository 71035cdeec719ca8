"""A manifest.json in the shape of dbt's own objects, and selectors that name exactly some of its nodes."""

import hashlib
import json
import re
from collections.abc import Collection
from pathlib import Path
from types import SimpleNamespace
from typing import Any


class Node(SimpleNamespace):
    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(**{"database": None, "schema": None, "tags": [], **fields})
        self.settings = fields.get("config") or {}
        self.config = SimpleNamespace(**{"enabled": True, "full_refresh": None, "lookback": 1} | self.settings)
        self.identifier = fields.get("identifier") or fields.get("alias") or fields["name"]
        self.depends_on_nodes = (fields.get("depends_on") or {}).get("nodes") or []
        self.is_ephemeral_model = self.settings.get("materialized") == "ephemeral"
        self.should_store_failures = self.settings.get("store_failures")
        self.test_metadata = SimpleNamespace(**fields.get("test_metadata") or {})


class Manifest:
    def __init__(self, file: Path) -> None:
        written = json.loads(file.read_bytes())
        self.metadata = written["metadata"]
        self.nodes, self.sources, self.unit_tests, self.functions = (
            {uid: Node(fields) for uid, fields in (written.get(kind) or {}).items()}
            for kind in ("nodes", "sources", "unit_tests", "functions")
        )
        code = {uid: node.get("raw_code") for uid, node in written["nodes"].items()}
        code |= {uid: macro.get("macro_sql") for uid, macro in written["macros"].items()}
        self.fingerprint = hashlib.sha256(json.dumps(code, sort_keys=True).encode()).hexdigest()[:16]


def selection(chosen: Collection[str], nodes: dict[str, Any]) -> list[str]:
    """dbt cannot select by unique id, and takes `a.b` for everything in a folder b as well as for a model b."""
    paths = {(nodes[uid].resource_type, *nodes[uid].fqn) for uid in chosen}
    below = [
        node
        for uid, node in nodes.items()
        if uid not in chosen and any((node.resource_type, *node.fqn[:n]) in paths for n in range(1, len(node.fqn)))
    ]
    exclude = ["--exclude", *map(_selector, below)] if below else []
    return ["--select", *(_selector(nodes[uid]) for uid in sorted(chosen)), *exclude, "--indirect-selection", "empty"]


def _selector(node: Any) -> str:
    is_source = node.resource_type == "source"
    parts = (node.package_name, node.source_name, node.name) if is_source else node.fqn
    path = re.sub(r"[\s,*+\[\]]", "?", ".".join(parts))
    return (
        f"source:{path}" if is_source else f"fqn:{path},package:{node.package_name},resource_type:{node.resource_type}"
    )
