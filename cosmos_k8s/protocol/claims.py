"""How jobs keep each relation to one writer.

A job first shows its claims, and only then looks at those of the others. So of two that overlap, at least one sees the
other, and steps back. A claim is "name.relation.warehouse", each part a checksum. One that lacks its last parts covers
every claim that it begins, and EVERYTHING covers all.
"""

# The client in a warm pod imports this for every task, so it does without pathlib.
# ruff: noqa: PTH123

import fcntl
import zlib
from collections.abc import Collection, Mapping

EVERYTHING = "*"
# The parts of a target that say which warehouse it is, however one logs in.
_WAREHOUSE = ("type", "host", "server", "software_host", "account", "region_name", "path")


def claim(*parts: str) -> str:
    """Case is ignored, as most warehouses ignore it. Two relations with one checksum only take turns."""
    return ".".join(f"{zlib.crc32(part.lower().encode()):08x}" for part in parts)


def name_of(claimed: str) -> str:
    """The claim on every relation of the same name."""
    return claimed.partition(".")[0]


def on_relations(relations: Mapping[str, str], address: Mapping[str, object]) -> tuple[str, ...]:
    """The claims for building these nodes. An address with only the adapter's type stands for any warehouse."""
    warehouse = [repr([str(address[key]) for key in _WAREHOUSE if address.get(key)])] if len(address) > 1 else []
    written = (relation for uid, relation in relations.items() if not uid.startswith("source."))
    return tuple(sorted({claim(relation.rpartition(".")[2], relation, *warehouse) for relation in written}))


def overlap(ours: Collection[str], theirs: Collection[str]) -> bool:
    def covers(wider: Collection[str], narrower: Collection[str]) -> bool:
        return not set(wider).isdisjoint(part for each in narrower for part in (EVERYTHING, each[:8], each[:17], each))

    return covers(ours, theirs) or covers(theirs, ours)


def is_locked(path: str) -> bool:
    """Whether a process holds this file: a job its journal, or a task the file with its claims."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
