"""Readies a process for dbt: the profile, the environment, the parse cache, and a writable project for `dbt deps`."""

import base64
import json
import os
import shutil
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cosmos_k8s.protocol import layout
from cosmos_k8s.protocol.requests import Invocation

# As environment values, so that a user's own flag or value wins.
_DEFAULTS = {
    "DBT_WRITE_JSON": "false",  # the journal has the results, and manifest.json costs seconds
    "DBT_LOG_LEVEL_FILE": "none",
    "DBT_USE_COLORS": "false",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    "USER": "dbt",  # getpass.getuser() fails for a user id that has no passwd entry
}
_WRITTEN_BY_DEPS = ("dbt_packages", "package-lock.yml")


@dataclass(frozen=True)
class Folders:
    """A job's own folders. In a warm pod, each job has a pair."""

    work: Path
    profile: Path


def mounted_files() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in Path(layout.SECRET_DIR).glob("*") if file.is_file()}


def unpack(line: bytes) -> dict[str, bytes]:
    """Return the files that a task has sent by exec, in place of a Secret."""
    return {name: base64.b64decode(text) for name, text in json.loads(line).items()}


def joined(files: dict[str, bytes], prefix: str) -> bytes:
    return b"".join(files[name] for name in sorted(files) if name.startswith(prefix))


def set_defaults() -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    if os.environ.get("HOME", "/") == "/":
        os.environ["HOME"] = layout.WORK_DIR


def install_profile(invocation: Invocation, files: dict[str, bytes], folder: Path) -> list[str]:
    """Put the profile and the environment in place, and return the secrets among them."""
    trace = {name.upper().replace("_", "_CTX_", 1): value for name, value in invocation.trace.items()}
    os.environ.update(trace | invocation.env)
    for each in (Path(layout.PROFILE_DIR), folder):
        each.mkdir(mode=0o700, exist_ok=True)
    secrets = []
    for name, content in files.items():
        if name == layout.SCRUB_FILE:
            secrets += json.loads(content)
        elif name.startswith(layout.SECRET_PREFIX):
            os.environb[name.encode()] = content
        elif not name.startswith(layout.REQUEST_PART):
            copy = folder / name
            copy.touch(0o600)  # libpq refuses a key that others can read
            copy.write_bytes(content)
            if name != "profiles.yml":
                copy.replace(Path(layout.PROFILE_DIR, name))  # where profiles.yml looks for it
    return secrets + [value for name, value in os.environ.items() if name.startswith(layout.SECRET_PREFIX)]


def install_cache() -> None:
    """Hand dbt the parse cache. dbt checks it, and parses in full if it is missing or stale."""
    Path(layout.PARSE_CACHE).parent.mkdir(exist_ok=True)
    parts = {part.name: part.read_bytes() for part in Path(layout.CACHE_DIR).glob(f"{layout.CACHE_PART}*")}
    with suppress(zlib.error):
        Path(layout.PARSE_CACHE).write_bytes(zlib.decompress(joined(parts, layout.CACHE_PART)))


def install_state(files: dict[str, str], work: Path) -> Path:
    (folder := work / "state").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def export(names: list[str], work: Path) -> dict[str, str]:
    """Move those of these files that dbt wrote out of its target folder, and return where they are."""
    written = (name for name in names if (work / "target" / name).exists())
    return {name: str((work / "target" / name).replace(work / name)) for name in written}


def writable_project(project: Path, work: Path) -> Path:
    """Return a writable twin of a read-only project, made of links. Local packages beside it stay in reach."""
    twin = Path(work, "root", *project.parts[1:])
    twin.mkdir(parents=True)
    for real, copy in zip((project, *project.parents), (twin, *twin.parents), strict=False):
        for entry in real.iterdir():
            if not (copy / entry.name).exists() and not (real == project and entry.name in _WRITTEN_BY_DEPS):
                (copy / entry.name).symlink_to(entry)
    if (project / "package-lock.yml").exists():
        shutil.copyfile(project / "package-lock.yml", twin / "package-lock.yml")
    return twin
