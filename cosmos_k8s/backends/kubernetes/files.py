"""Reads files out of a running pod: dbt's parse cache, and a job's exports.

They can hold environment values, so they travel by exec and never through a log.
"""

import base64
import logging
import zlib

from cosmos_k8s.backends.kubernetes import names, status
from cosmos_k8s.backends.kubernetes.client import STREAM_ERRORS, Cluster, Exec, describe
from cosmos_k8s.backends.kubernetes.payload import owned_secret, split
from cosmos_k8s.backends.kubernetes.status import Pod
from cosmos_k8s.execution.backend import Exports
from cosmos_k8s.execution.results import Report
from cosmos_k8s.protocol.layout import CACHE_PART, CACHE_TAKEN, PARSE_CACHE
from cosmos_k8s.protocol.requests import Prepare, Request

log = logging.getLogger(__name__)

_SEND = "import base64,sys,zlib;print(end=base64.b64encode(zlib.compress(open(sys.argv[1],'rb').read(),3)).decode())"
# It lets the pod end, once all of the cache has been sent.
_SEND_LAST = f"{_SEND};sys.stdout.flush();open('{CACHE_TAKEN}','w')"


def read_exports(cluster: Cluster, pod: Pod, request: Request, report: Report) -> Exports:
    """Return those that could be read whole."""
    files = {}
    for name, path in report.exported.items():
        try:
            files[name] = zlib.decompress(_read(cluster, pod, _SEND, path))
        except (*STREAM_ERRORS, ValueError, zlib.error) as error:
            log.warning("Reading %s from the pod failed: %s", name, describe(error))
    shares_cache = isinstance(request, Prepare) and request.share_cache
    return Exports(files, _share_cache(cluster, pod) if shares_cache else ())


def _share_cache(cluster: Cluster, pod: Pod) -> tuple[str, ...]:
    """Put the cache in Secrets that the pod owns, and return their names. Going without costs only time."""
    name = status.name(pod)
    try:
        cache = _read(cluster, pod, _SEND_LAST, PARSE_CACHE)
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


def _read(cluster: Cluster, pod: Pod, *program: str) -> bytes:
    command = [status.annotation(pod, names.PYTHON) or "python3", "-I", "-S", "-c", *program]
    output = cluster.start_exec(status.name(pod), status.base(pod), command).read(timeout=60)
    return base64.b64decode(b"".join(data for channel, data in output if channel == Exec.OUT), validate=True)
