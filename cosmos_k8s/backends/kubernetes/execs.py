"""Runs a line of Python in a pod's dbt container, again and again if need be, until it answers or the pod has ended."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from cosmos_k8s.backends.kubernetes import diagnosis, names, status
from cosmos_k8s.backends.kubernetes.client import STREAM_ERRORS, Cluster, Exec, describe
from cosmos_k8s.backends.kubernetes.status import Pod
from cosmos_k8s.backends.waiting import next_within
from cosmos_k8s.protocol import layout

_SILENCE_SECONDS = 6 * layout.HEARTBEAT_SECONDS
_PATIENCE_SECONDS = 300

Output = tuple[int, bytes] | BaseException | None


def warm_client(pod: Pod, *arguments: str) -> list[str]:
    """runtime/warm/client.py, from the archive that the pod's server unpacked. A pod of 0.2.0 has other names."""
    archive, module = ("warm.server", "warm.client") if status.annotation(pod, names.VERSION) else ("server", "visitor")
    code = f"import sys;sys.path.insert(0,'{layout.WORK_DIR}/{archive}.zip');"
    return [f"{code}from cosmos_k8s.runtime.{module} import main;main()", pod["metadata"]["uid"], *arguments]


def ask(cluster: Cluster, pod: Pod, check: Callable[[], None], program: list[str], given: bytes = b"") -> list[str]:
    """Return the words that it printed before its last, which is ANSWERED. A pod that has ended gives none."""
    with closing(PodExec(cluster, pod, check)) as runner:
        for _ in runner.tries():
            output = b"".join(data for channel, data in runner.call(program, given) if channel == Exec.OUT)
            if (words := output.decode().split())[-1:] == [layout.ANSWERED]:
                return words[:-1]
    return []


class PodExec:
    def __init__(self, cluster: Cluster, pod: Pod, check: Callable[[], None]) -> None:
        self.pod, self.gone, self.problem, self.check = pod, False, "it gave no answer", check
        self._cluster = cluster
        self._exec: Exec | None = None
        self._heard_at = time.monotonic()

    def close(self) -> None:
        if self._exec:
            self._exec.close()
            self._exec = None

    def look(self) -> None:
        current = self._cluster.read_pod(status.name(self.pod))
        self.gone = current is None or current["metadata"]["uid"] != self.pod["metadata"]["uid"]
        self.pod = self.pod if self.gone or not current else current

    def tries(self) -> Iterator[None]:
        """Yield until the pod has ended. Raise Failure if it lives on and cannot be reached."""
        pause, self._heard_at = 0.05, time.monotonic()
        while not (self.gone or status.has_ended(self.pod)):
            diagnosis.check_node(self.pod)
            yield
            if time.monotonic() - self._heard_at > _PATIENCE_SECONDS:
                raise diagnosis.refused(0, self.problem, f"reach pod {status.name(self.pod)}", self._cluster.namespace)
            time.sleep(pause := min(pause * 2, 2))
            self.look()

    def call(self, program: list[str], given: bytes = b"") -> Iterator[tuple[int, bytes]]:
        """Yield its output, until it ends or falls silent. A thread reads, so that the task can be stopped."""
        self.close()
        outputs: queue.SimpleQueue[Output] = queue.SimpleQueue()
        command = [str(status.annotation(self.pod, names.PYTHON)), "-I", "-S", "-c", *program]
        self._exec = self._cluster.start_exec(status.name(self.pod), status.base(self.pod), command)
        threading.Thread(target=_read, args=(self._exec, given, outputs.put), daemon=True).start()
        while (output := next_within(outputs, _SILENCE_SECONDS, self.check)) is not None:
            if isinstance(output, tuple):
                yield output
            else:
                self.problem = describe(output)
                if failure := diagnosis.exec_refused(self.problem, self._cluster.namespace):
                    raise failure

    def heard(self) -> None:
        self._heard_at = time.monotonic()

    def send(self, data: bytes) -> None:
        if self._exec:
            self._exec.send(data)


def _read(stream: Exec, given: bytes, put: Callable[[Output], None]) -> None:
    try:
        for output in stream.read(given=given):
            put(output)
    except STREAM_ERRORS as error:
        put(error)
    finally:
        put(None)
