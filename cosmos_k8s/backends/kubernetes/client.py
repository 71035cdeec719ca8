"""The few Kubernetes calls that a task makes, in one namespace. They ride out a busy or restarting API server.

Objects are plain JSON: the client's models cost more to build than the calls take.
"""

import copy
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import tenacity
from kubernetes.client import ApiException, CoreV1Api
from kubernetes.stream import stream
from urllib3.exceptions import HTTPError
from websocket import WebSocketException

from cosmos_k8s.backends.kubernetes import diagnosis
from cosmos_k8s.backends.kubernetes.status import Pod

log = logging.getLogger(__name__)

# A managed control plane can be away for minutes during an upgrade.
_PATIENCE_SECONDS = 300
# A wrong address or a revoked token looks like an outage too, so one is not waited for before any call has worked.
_FIRST_CALL_PATIENCE_SECONDS = 45
_TIMEOUT = (5, 30)
_WATCH_SECONDS = 60

STREAM_ERRORS = (ApiException, HTTPError, OSError)


class Cluster:
    """`connect` gives a client with fresh credentials. Calls raise Failure; streams raise STREAM_ERRORS."""

    def __init__(self, api: CoreV1Api, connect: Callable[[], CoreV1Api], namespace: str) -> None:
        self.api = api
        self.namespace = namespace
        self._connect = connect
        self._lock = threading.Lock()
        self._patience = _FIRST_CALL_PATIENCE_SECONDS

    def list_pods(self, selector: str) -> list[Pod]:
        return list(self._call("list pods", "list_namespaced_pod", label_selector=selector)["items"])

    def read_pod(self, name: str) -> Pod | None:
        return self._call("read the pod", "read_namespaced_pod", name=name, allow=(404,)) or None

    def create_pod(self, pod: Pod) -> Pod | None:
        """Return None if the name is taken, as it is when the answer to an earlier call was lost."""
        return self._call("create the pod", "create_namespaced_pod", body=pod, allow=(409,)) or None

    def create_secret(self, secret: dict[str, Any]) -> bool:
        return bool(self._call("create the pod's Secret", "create_namespaced_secret", body=secret, allow=(409,)))

    def delete_pod(self, name: str, **options: int) -> None:
        self._call("delete the pod", "delete_namespaced_pod", name=name, allow=(404,), **options)

    def events(self, pod: Pod) -> list[dict[str, Any]]:
        """They only add detail, so any error gives none."""
        with suppress(*STREAM_ERRORS):
            only = f"involvedObject.uid={pod['metadata']['uid']}"
            return list(msgspec.json.decode(self._open("list_namespaced_event", field_selector=only).data)["items"])
        return []

    def watch_pod(self, pod: Pod) -> Iterator[tuple[Pod, bool]]:
        """Yield each change since `pod` was read, and whether it was the pod's removal. It ends within a minute."""
        metadata = pod["metadata"]
        response = self._open(
            "list_namespaced_pod",
            field_selector=f"metadata.name={metadata['name']}",
            resource_version=metadata["resourceVersion"],
            watch=True,
            timeout_seconds=_WATCH_SECONDS,
            timeout=(_TIMEOUT[0], _WATCH_SECONDS + 10),
        )
        for line in _lines(response):
            event = msgspec.json.decode(line)
            if event["type"] == "ERROR":
                return
            yield event["object"], event["type"] == "DELETED"

    def read_log(self, name: str, container: str, *, follow: bool, timestamps: bool) -> Iterator[bytes]:
        """Yield whole lines, from the start. A model may be silent for a long time."""
        timeout = (_TIMEOUT[0], 600) if follow else _TIMEOUT
        options = {"container": container, "follow": follow, "timestamps": timestamps}
        return _lines(self._open("read_namespaced_pod_log", name=name, timeout=timeout, **options))

    def start_exec(self, name: str, container: str, command: list[str]) -> "Exec":
        """Nothing is sent until it is read."""
        # stream() alters the client that it is given, so it gets one of its own.
        call = CoreV1Api(copy.copy(self.api.api_client)).connect_get_namespaced_pod_exec
        options = {"stdout": True, "stderr": True, "stdin": True, "binary": True, "_preload_content": False}
        return Exec(partial(stream, call, name, self.namespace, container=container, command=command, **options))

    def _open(self, method: str, timeout: tuple[int, int] = _TIMEOUT, **options: Any) -> Any:
        api = self.api
        try:
            response = getattr(api, method)(
                namespace=self.namespace, _preload_content=False, _request_timeout=timeout, **options
            )
        except ApiException as error:
            if error.status == 401:
                with self._lock:
                    self.api = self._connect() if self.api is api else self.api
            raise
        self._patience = _PATIENCE_SECONDS
        return response

    def _call(self, action: str, method: str, allow: tuple[int, ...] = (), **options: Any) -> dict[str, Any]:
        def once() -> dict[str, Any]:
            try:
                return msgspec.json.decode(self._open(method, **options).data, type=dict[str, Any])
            except ApiException as error:
                # A 409 is also what a quota answers when two pods update it at once, and a 404 a missing namespace.
                if error.status in allow and (error.status == 404 or _status(error).get("reason") == "AlreadyExists"):
                    return {}
                raise

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            wait=tenacity.wait_random_exponential(multiplier=0.5, min=0.2, max=8),
            stop=tenacity.stop_after_delay(self._patience),
            before_sleep=lambda state: log.warning(
                "Kubernetes could not %s; trying again: %s",
                action,
                describe(state.outcome.exception() if state.outcome else None),
            ),
            reraise=True,
        )
        try:
            return retrying(once)
        except STREAM_ERRORS as error:
            raise diagnosis.refused(getattr(error, "status", 0), describe(error), action, self.namespace) from None


class Exec:
    """A command in a container. One thread reads it; another may send to it and close it."""

    OUT, ERR = 1, 2

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._socket: Any = None
        self._closed = False

    def read(self, timeout: float | None = None, given: bytes = b"") -> Iterator[tuple[int, bytes]]:
        """Send what is given, then yield the output with its channels. Raise STREAM_ERRORS if it cannot start."""
        self._socket = self._connect().sock
        self._socket.settimeout(timeout)
        self.send(given)
        try:
            while not self._closed and isinstance(frame := self._socket.recv(), bytes):
                if len(frame) > 1:
                    yield frame[0], frame[1:]
        except WebSocketException as error:
            raise OSError(error) from None
        finally:
            self._socket.shutdown()

    def send(self, data: bytes) -> None:
        with suppress(WebSocketException, OSError, AttributeError):  # the reader finds out
            for start in range(0, len(data), 2**15):
                self._socket.send_binary(b"\0" + data[start : start + 2**15])

    def close(self) -> None:
        self._closed = True
        with suppress(AttributeError, OSError):
            self._socket.abort()


def describe(error: BaseException | None) -> str:
    """The server's own words, without the headers that the client adds."""
    if isinstance(error, ApiException):
        return str(_status(error).get("message") or f"{error.status} {error.reason}")
    return str(error)


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, ApiException):
        # A restarted API server answers 403 until it has loaded its roles.
        starting = error.status == 403 and bool({"RBAC:", "ready"} & set(describe(error).split()))
        return starting or error.status in (0, 401, 408, 409, 429) or error.status >= 500
    return isinstance(error, STREAM_ERRORS)


def _status(error: ApiException) -> dict[str, Any]:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(error.body or "{}", type=dict[str, Any])
    return {}


def _lines(response: Any) -> Iterator[bytes]:
    """A last line without its newline was cut, and is dropped."""
    pending: list[bytes] = []
    try:
        for chunk in response.stream(2**16):
            *whole, rest = chunk.split(b"\n")
            for line in whole:
                yield b"".join([*pending, line])
                pending = []
            pending.append(rest)
    finally:
        response.close()
