"""A node's result as the journal holds it: dbt's own row, scrubbed, with the node's place and lineage."""

from pathlib import PurePosixPath
from typing import Any

from cosmos_k8s.protocol.records import Result
from cosmos_k8s.runtime.journal import Journal


def write_result(journal: Journal, row: dict[str, Any], node: Any, manifest: Any, **context: str) -> None:
    """A macro's row has no node."""
    for key in row.keys() & {"message", "error", "compiled_code"}:
        row[key] = journal.text(row[key])
    if "adapter_response" in row:
        row["adapter_response"] = journal.scrub(row["adapter_response"])
    place = {key: getattr(node, key, None) for key in ("name", "database", "schema", "alias")}
    journal.write(
        Result(row=row, context=context, details=_details(node, manifest) if node else {"reads": {}}, **place)
    )


def _details(node: Any, manifest: Any) -> dict[str, Any]:
    reads, seen, pending = {}, set(), list(node.depends_on_nodes)
    while pending:
        uid = pending.pop()
        if uid not in seen and (parent := manifest.nodes.get(uid) or manifest.sources.get(uid)):
            seen.add(uid)
            if parent.is_ephemeral_model:
                pending += parent.depends_on_nodes
            else:
                reads[uid] = _table(getattr(parent, "defer_relation", None) or parent)
    # Where dbt writes compiled code: a YAML file that holds several nodes becomes a folder.
    file = PurePosixPath("compiled", node.package_name, node.original_file_path)
    return {
        "table": _table(node),
        "reads": reads,
        "about": getattr(node, "attached_node", None),
        "test": getattr(getattr(node, "test_metadata", None), "name", node.name),
        "column": getattr(node, "column_name", None),
        "file": str(file if file.name == PurePosixPath(node.path).name else file / node.path),
    }


def _table(node: Any) -> str:
    names = ("database", "schema", "alias" if hasattr(node, "alias") else "identifier")
    return ".".join(filter(None, (getattr(node, name, None) for name in names)))
