"""What travels to a pod beside its spec: the runtime, the job, the profile and the parse cache."""

import base64
import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from cosmos_k8s.errors import ConfigError
from cosmos_k8s.protocol import layout
from cosmos_k8s.protocol.requests import Job

_ROOT = Path(__file__).parents[2]
# A Secret holds 1 MiB, and a pod's annotations 256 KiB together, of which the runtime takes about 40.
_SECRET_BYTES = 1_000_000
_ANNOTATION_BYTES = 150_000
_MAX_SECRETS = 32

_SEND = "import base64,sys,zlib;print(end=base64.b64encode(zlib.compress(open({},'rb').read(),3)).decode(),flush=True)"
READ_FILE = _SEND.format("sys.argv[1]")
# It lets the pod end, once all of the cache has been sent.
READ_CACHE = f"{_SEND.format(repr(layout.PARSE_CACHE))};open('{layout.CACHE_TAKEN}','w')"

# Run in a warm pod, whose server has unpacked the runtime.
VISIT = (
    f"import sys;sys.path.insert(0,'{layout.WORK_DIR}/warm.server.zip');"
    "from cosmos_k8s.runtime.warm.client import main;main()"
)

Files = dict[str, bytes]


@dataclass(frozen=True)
class Payload:
    """The job is either in `secrets`, the contents of the Secrets that the pod will own, or in `inline_job`."""

    secrets: list[Files] = field(repr=False)
    inline_job: str | None = field(repr=False)
    existing_secret: str | None
    cache_secrets: tuple[str, ...]


def pack(
    job: Job, profile: Files, to_scrub: tuple[str, ...], existing_secret: str | None, cache_secrets: tuple[str, ...]
) -> Payload:
    """Use an annotation only where no Secret is needed otherwise, since Airflow may have no right to make one."""
    encoded = job.encode()
    has_secret = job.state or any(name.startswith(layout.SECRET_PREFIX) for name in job.env)
    if not profile and len(encoded) <= _ANNOTATION_BYTES and not has_secret:
        return Payload([], encoded.decode(), existing_secret, cache_secrets)
    return Payload(split(encoded, layout.JOB_PART, private(profile, to_scrub)), None, existing_secret, cache_secrets)


def private(profile: Files, to_scrub: tuple[str, ...]) -> Files:
    return profile | {layout.SCRUB_FILE: json.dumps(to_scrub).encode()}


def split(blob: bytes, prefix: str, first: Files | None = None) -> list[Files]:
    """Spread a blob over as few Secrets as it takes. The first also holds the files given."""
    room = max(_SECRET_BYTES - sum(map(len, (first or {}).values())), 0)
    parts = [blob[:room], *(blob[start : start + _SECRET_BYTES] for start in range(room, len(blob), _SECRET_BYTES))]
    if len(parts) > _MAX_SECRETS:
        raise ConfigError(f"A pod can be sent {_MAX_SECRETS} MB, compressed; split the project over several DAGs.")
    secrets = [{f"{prefix}{index:02}": part} for index, part in enumerate(parts)]
    secrets[0] |= first or {}
    return secrets


def secret_name(pod_name: str, index: int) -> str:
    return f"{pod_name}-{index}"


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


@cache
def runtime_archive() -> str:
    """The runtime package as a zip that Python can import from, in base64."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("cosmos_k8s/__init__.py"), b"")
        for file in sorted(file for package in ("protocol", "runtime") for file in (_ROOT / package).rglob("*.py")):
            entry = zipfile.ZipInfo(file.relative_to(_ROOT.parent).as_posix())
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return base64.b64encode(buffer.getvalue()).decode()


def bootstrap(module: str, root: str = layout.ROOT) -> str:
    """Python that starts one of the runtime's programs. The project's folder is taken off the import path first."""
    archive, packed = (
        path.replace(layout.ROOT, root, 1)
        for path in (f"{layout.WORK_DIR}/{module}.zip", f"{layout.PAYLOAD_DIR}/runtime")
    )
    return (
        f"import sys;sys.path[:]=[{archive!r},*filter(None,sys.path)];"
        f"import binascii;f=open({archive!r},'wb');"
        f"f.write(binascii.a2b_base64(open({packed!r}).read()));f.close();"
        f"sys.path_importer_cache.clear();from cosmos_k8s.runtime.{module} import main;main()"
    )
