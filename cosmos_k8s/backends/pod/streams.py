"""Background readers of one pod: its status, its logs and its results. Each reconnects until it is told to stop.

They only put events on a queue. The task's own thread acts on them, so that signals and timeouts reach it.
"""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from cosmos_k8s.backends.kubernetes import diagnosis, names
from cosmos_k8s.backends.kubernetes.client import STREAM_ERRORS, Cluster, describe
from cosmos_k8s.backends.kubernetes.listener import Line
from cosmos_k8s.backends.kubernetes.status import Pod
from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.execution.results import Report, read_report
from cosmos_k8s.protocol import framing

_RECONNECT_SECONDS = 0.5


@dataclass(frozen=True)
class Changed:
    pod: Pod
    gone: bool
    unseen: bool = False  # it went while nobody was watching, so `pod` is out of date


Event = Changed | Line | Report | Failure


class LogCursor:
    """Reads a log from its start any number of times, and gives each line once."""

    def __init__(self, after: str = "") -> None:
        self._last, self._repeats = after, 0  # the newest timestamp given, and how many lines bore it
        self._lock = threading.Lock()

    def read(self, lines: Iterator[bytes], container: str, give: Callable[[Line], None]) -> None:
        newest, repeats = "", 0
        for raw in lines:
            timestamp, _, text = raw.decode(errors="replace").partition(" ")
            if not (timestamp[:4].isdigit() and timestamp.endswith("Z")):
                continue  # the kubelet's own complaint
            newest, repeats = (timestamp, 1) if timestamp > newest else (newest, repeats + 1)
            with self._lock:
                if (newest, repeats) > (self._last, self._repeats):
                    self._last, self._repeats = newest, repeats
                    give(Line(container, timestamp, text.rstrip("\r")))


class PodStreams:
    def __init__(self, cluster: Cluster, pod: Pod, logs_after: str = "") -> None:
        self.events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.result_problem = "that log held none"
        self._cluster = cluster
        self._name = pod["metadata"]["name"]
        self._logs_after = logs_after
        self._stop = threading.Event()
        self._cursors: dict[str, LogCursor] = {}
        self._collecting = False
        self._start(lambda: self._watch(pod))

    def close(self) -> None:
        self._stop.set()

    def follow_log(self, container: str) -> None:
        if container not in self._cursors:
            self._cursors[container] = LogCursor(self._logs_after)
            self._start(lambda: self._repeat(lambda: self._read_log(container, follow=True)))

    def catch_up(self, container: str) -> None:
        if container in self._cursors:
            self._read_log(container, follow=False)

    def follow_results(self) -> None:
        """Listening from the start is what gets the results out of a pod that is being deleted."""
        if not self._collecting:
            self._collecting = True
            self._start(lambda: self._repeat(lambda: self.read_results(follow=True)))

    def read_results(self, *, follow: bool) -> bool | None:
        """Return True if there is no more to read, False if the log holds no results, and None if it cannot be read."""
        decoder = framing.Decoder()
        try:
            for line in self._cluster.read_log(self._name, names.COLLECTOR, follow=follow, timestamps=False):
                if (journal := decoder.feed(line)) is not None:
                    self.events.put(read_report(journal))
                    return True
        except STREAM_ERRORS as error:
            self.result_problem = f"reading it failed ({describe(error)})"
            if getattr(error, "status", 0) == 403 and not follow:
                self.events.put(diagnosis.refused(403, describe(error), "read the log", self._cluster.namespace))
            return False if getattr(error, "status", 0) in (400, 403, 404) else None
        except ValueError as error:
            self.result_problem = str(error)
        return False

    def _read_log(self, container: str, *, follow: bool) -> bool:
        with suppress(*STREAM_ERRORS):  # a log's fault never decides the verdict
            lines = self._cluster.read_log(self._name, container, follow=follow, timestamps=True)
            self._cursors[container].read(lines, container, self.events.put)
        return False

    def _watch(self, pod: Pod) -> None:
        uid = pod["metadata"]["uid"]
        while True:
            with suppress(*STREAM_ERRORS):
                for pod, gone in self._cluster.watch_pod(pod):  # noqa: B020
                    self.events.put(Changed(pod, gone))
                    if gone or self._stop.is_set():
                        return None
            if self._stop.wait(_RECONNECT_SECONDS):
                return None
            try:
                current = self._cluster.read_pod(self._name)
            except Failure as failure:
                return self.events.put(failure)
            if current is None or current["metadata"]["uid"] != uid:
                return self.events.put(Changed(pod, gone=True, unseen=True))
            pod = current
            self.events.put(Changed(pod, gone=False))

    def _repeat(self, read: Callable[[], bool | None]) -> None:
        pause = _RECONNECT_SECONDS
        while not read() and not self._stop.wait(pause):
            pause = min(pause * 1.5, 10)

    def _start(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:  # a reader that died in silence would leave the task waiting for ever
                self.events.put(diagnosis.refused(0, repr(error), "be followed", self._cluster.namespace))

        threading.Thread(target=guarded, daemon=True).start()
