"""What travels to a pod beside its manifest: the request with its profile, and the parse cache."""

import base64
from collections.abc import Mapping
from typing import Any

from cosmos_k8s.backends.bundle import Files
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.protocol import layout

# A Secret holds 1 MiB.
_SECRET_BYTES = 1_000_000
_MAX_SECRETS = 32


def request_secrets(files: Files) -> list[Files]:
    rest = {name: content for name, content in files.items() if name != layout.REQUEST_PART}
    return split(files[layout.REQUEST_PART], layout.REQUEST_PART, rest)


def split(blob: bytes, prefix: str, first: Files | None = None) -> list[Files]:
    """Spread a blob over as few Secrets as it takes. The first also holds the files given."""
    room = max(_SECRET_BYTES - sum(map(len, (first or {}).values())), 0)
    parts = [blob[:room], *(blob[start : start + _SECRET_BYTES] for start in range(room, len(blob), _SECRET_BYTES))]
    if len(parts) > _MAX_SECRETS:
        raise ConfigError(f"A pod can be sent {_MAX_SECRETS} MB, compressed; split the project over several DAGs.")
    secrets = [{f"{prefix}{index:02}": part} for index, part in enumerate(parts)]
    secrets[0] |= first or {}
    return secrets


def owned_secret(pod: Mapping[str, Any], name: str, contents: Files) -> dict[str, Any]:
    """Kubernetes deletes it with the pod, so Airflow needs no right but `create`."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": pod["metadata"]["labels"], "ownerReferences": [owner]},
        "immutable": True,  # the kubelet need not watch it
        "data": {key: base64.b64encode(value).decode() for key, value in contents.items()},
    }
