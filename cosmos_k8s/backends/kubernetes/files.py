"""Reads files out of a running pod: dbt's parse cache, and a job's exports.

They can hold environment values, so they travel by exec and never through a log.
"""

import base64
import logging
import zlib
from collections.abc import Mapping

from cosmos_k8s.backends.kubernetes.client import STREAM_ERRORS, Cluster, Exec, describe
from cosmos_k8s.backends.kubernetes.manifests import Pod
from cosmos_k8s.backends.kubernetes.payload import READ_CACHE, READ_FILE, owned_secret, split
from cosmos_k8s.protocol.layout import CACHE_PART

log = logging.getLogger(__name__)


def fetch_files(cluster: Cluster, pod: Pod, base: str, python: str, paths: Mapping[str, str]) -> dict[str, bytes]:
    """Return, by name, those that could be read whole."""
    files = {}
    for name, path in paths.items():
        try:
            files[name] = zlib.decompress(_read(cluster, pod, base, python, READ_FILE, path))
        except (*STREAM_ERRORS, ValueError, zlib.error) as error:
            log.warning("Reading %s from the pod failed: %s", name, describe(error))
    return files


def share_cache(cluster: Cluster, pod: Pod, base: str, python: str) -> tuple[str, ...]:
    """Put the cache in Secrets that the pod owns, and return their names. Going without costs only time."""
    name = pod["metadata"]["name"]
    try:
        cache = _read(cluster, pod, base, python, READ_CACHE)
        secrets = (
            {f"{name}-cache-{index}": part for index, part in enumerate(split(cache, CACHE_PART))} if cache else {}
        )
        for secret, part in secrets.items():
            cluster.create_secret(owned_secret(pod, secret, part))
    except Exception as error:
        log.warning(
            "Every pod of this run will parse the project in full. To share the parse cache, Airflow needs to get "
            "pods/exec and to create secrets: %s",
            describe(error),
        )
        return ()
    return tuple(secrets)


def _read(cluster: Cluster, pod: Pod, base: str, python: str, *program: str) -> bytes:
    output = cluster.start_exec(pod["metadata"]["name"], base, [python, "-I", "-S", "-c", *program]).read(timeout=60)
    return base64.b64decode(b"".join(data for channel, data in output if channel == Exec.OUT), validate=True)
