"""A dbt target as the files of a pod's Secret.

dbt renders every value in profiles.yml as Jinja, so a password written there can change on the way. The one exact
route is env_var('DBT_ENV_SECRET_...'): dbt substitutes that after rendering, and scrubs the value from its log.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from cosmos_k8s.errors import ProfileError
from cosmos_k8s.profiles.fields import MAX_PROFILE_BYTES, KeyFile, Secret
from cosmos_k8s.protocol.layout import PROFILE_DIR, SECRET_PREFIX

DEFAULT_NAME = "cosmos_k8s"
MASK = "***"

# Linux refuses to start a process that has one environment value over 128 KiB.
_MAX_SECRET_BYTES = 64 * 1024
# YAML aliases can make a small file unfold without end.
_MAX_VALUES = 20_000
_MAX_DEPTH = 32

_SECRET_KEY = re.compile(
    r"(^pass|^pwd|password|passphrase|secret|token|(private|access|api|account)[_-]?key|private_key_id|credentials"
    r"|^authorization|^logdata)$",
    re.IGNORECASE,
)
_SECRET_INSIDE = re.compile(r"://[^/@\s:]*:[^/@\s]+@|(password|pwd|token|secret|accountkey)=", re.IGNORECASE)


@dataclass(frozen=True)
class Profile:
    """`files` is empty when a Secret that already exists is mounted. No `name` means the one in dbt_project.yml."""

    files: dict[str, bytes] = field(repr=False)
    name: str | None
    target_name: str
    env: dict[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = field(default=(), repr=False)
    notes: tuple[str, ...] = ()

    @property
    def flags(self) -> list[str]:
        return ["--target", self.target_name, *(["--profile", self.name] if self.name else [])]


@dataclass(frozen=True)
class Template:
    """Jinja that the user wrote for dbt to render."""

    source: str = field(repr=False)


def is_secret(key: str, value: str) -> bool:
    """Recognise a secret that no mapping declares: by its key, or as part of a URL or a connection string."""
    return bool(_SECRET_KEY.search(key) or _SECRET_INSIDE.search(value))


class Packer:
    """Rewrites values for profiles.yml, and collects the files and secrets that they then refer to."""

    def __init__(self, *, masked: bool = False) -> None:
        self.files: dict[str, bytes] = {}
        self.secrets: list[str] = []
        self._masked = masked  # for people to read, not for dbt
        self._count = 0

    def pack(self, value: Any, key: str = "", depth: int = 0) -> Any:
        self._count += 1
        if self._count > _MAX_VALUES or depth > _MAX_DEPTH:
            raise ProfileError(f"A profile may hold {_MAX_VALUES} values, nested {_MAX_DEPTH} deep; this one has more.")
        match value:
            case Mapping():
                return {name: self.pack(item, str(name), depth + 1) for name, item in value.items()}
            case list() | tuple():
                return [self.pack(item, key, depth + 1) for item in value]
            case Template(source):
                return source
            case KeyFile(content):
                return self._key_file(key, content)
            case Secret(hidden):
                return self._secret(key, hidden)
            # dbt turns any other text that holds the prefix into None.
            case str() if is_secret(key, value) or SECRET_PREFIX.rstrip("_") in value:
                return self._secret(key, value)
            case str() if not self._masked:
                return _literal(value)
        return value

    def finish(self, document: Mapping[str, Any]) -> dict[str, bytes]:
        files = {"profiles.yml": yaml.safe_dump(document, sort_keys=False, width=10**6).encode(), **self.files}
        if sum(map(len, files.values())) > MAX_PROFILE_BYTES:
            raise ProfileError(
                f"The profile and its key files exceed {MAX_PROFILE_BYTES // 1024} KiB. Put large certificate bundles "
                "in the image or on a volume."
            )
        return files

    def _secret(self, key: str, value: str) -> str:
        if not value:
            return ""
        if re.search("[\0\ud800-\udfff]", value) or len(value.encode()) > _MAX_SECRET_BYTES:
            raise ProfileError(f"{key} must be valid Unicode without NUL, of {_MAX_SECRET_BYTES // 1024} KiB at most.")
        # COSMOS_ keeps clear of the project's own: packages.yml may send DBT_ENV_SECRET_TOKEN to a Git host.
        name = self._add(f"{SECRET_PREFIX}COSMOS_{_slug(key).upper()}", value.encode())
        if value.strip():  # scrubbing a lone space would wreck every line
            self.secrets.append(value)
        return MASK if self._masked else f"{{{{ env_var('{name}') }}}}"

    def _key_file(self, key: str, content: bytes) -> str:
        if b"CERTIFICATE-----" not in content or b"PRIVATE KEY-----" in content:
            with suppress(ValueError, LookupError, TypeError):  # a keytab is no text, and a PEM is no JSON
                self.secrets.append(content.decode().strip())
                self.secrets.append(str(json.loads(content)["private_key"]))
        return f"{PROFILE_DIR}/{self._add(_slug(key), content)}"

    def _add(self, name: str, content: bytes) -> str:
        if name in self.files:
            name = f"{name}_{len(self.files)}"
        self.files[name] = content
        return name


def _slug(key: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", key)[:60]


def _literal(value: str) -> str:
    """Jinja acts on braces, and rewrites line ends. Inside a string literal it does neither."""
    if not re.search(r"\{[{%#]|[\r\n]", value):
        return value
    escaped = value.encode("unicode_escape").decode().replace("'", r"\'")
    return f"{{{{ '{escaped}' }}}}"
