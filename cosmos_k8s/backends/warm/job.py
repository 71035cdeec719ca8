"""Follows one job in a warm pod, by exec, as follow.py does a task's own pod. runtime/visitor.py is the far end."""

import base64
import json
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

from cosmos_k8s.backends.kubernetes import diagnosis, names, status
from cosmos_k8s.backends.kubernetes.client import STREAM_ERRORS, Cluster, Exec, describe
from cosmos_k8s.backends.kubernetes.manifests import Pod
from cosmos_k8s.backends.kubernetes.payload import VISIT, Files
from cosmos_k8s.backends.kubernetes.streams import Line
from cosmos_k8s.backends.pod.follow import Watch
from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.execution.results import Report, read_report
from cosmos_k8s.protocol import framing, layout
from cosmos_k8s.protocol.requests import Job

_SILENCE_SECONDS = 6 * layout.HEARTBEAT_SECONDS
_PATIENCE_SECONDS = 300
# How long the pod's status may lag behind its jobs' end.
_LAG_SECONDS = 3

Said = tuple[int, bytes] | BaseException | None


def request(job_id: str, job: Job, files: Files, deadline_seconds: int) -> bytes:
    encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
    fields = {"id": job_id, "job": job.encode().decode(), "files": encoded, "deadline": deadline_seconds}
    return json.dumps(fields).encode() + b"\n"


def ask(cluster: Cluster, pod: Pod, base: str, action: str, prefix: str) -> bool:
    """Return whether a job whose id starts so is still running."""
    with closing(_Caller(cluster, pod, base)) as caller:
        for _ in caller.tries():
            if answer := b"".join(data for channel, data in caller.call(action, prefix) if channel == Exec.OUT).strip():
                return answer == b"busy"
    return False


class _Caller:
    """Runs the visitor in one pod, again and again if need be."""

    def __init__(self, cluster: Cluster, pod: Pod, base: str) -> None:
        self.pod, self.gone, self.problem = pod, False, "it gave no answer"
        self._cluster, self._base = cluster, base
        self._said: queue.SimpleQueue[Said] = queue.SimpleQueue()
        self._interruption: Failure | None = None
        self._exec: Exec | None = None
        self._heard_at = time.monotonic()

    @property
    def ended(self) -> bool:
        return self.gone or status.has_ended(self.pod, self._base)

    def interrupt(self, failure: Failure) -> None:
        self._interruption = failure
        self._said.put(None)

    def close(self) -> None:
        if self._exec:
            self._exec.close()
            self._exec = None

    def look(self) -> None:
        current = self._cluster.read_pod(self.pod["metadata"]["name"])
        self.gone = current is None or current["metadata"]["uid"] != self.pod["metadata"]["uid"]
        self.pod = self.pod if self.gone or not current else current

    def tries(self) -> Iterator[None]:
        """Yield until the pod has ended. Raise Failure if it lives on and cannot be reached."""
        pause, self._heard_at = 0.05, time.monotonic()
        while not self.ended:
            if failure := diagnosis.stranded(self.pod):
                raise failure
            yield
            if time.monotonic() - self._heard_at > _PATIENCE_SECONDS:
                raise diagnosis.refused(0, self.problem, "reach the warm pod", self._cluster.namespace)
            time.sleep(pause := min(pause * 2, 2))
            self.look()

    def call(self, *arguments: str) -> Iterator[tuple[int, bytes]]:
        """Yield what the visitor says, until it ends or falls silent. A thread reads, so that signals get through."""
        self.close()
        metadata, self._said = self.pod["metadata"], queue.SimpleQueue()
        command = [metadata["annotations"][names.PYTHON], "-I", "-S", "-c", VISIT, metadata["uid"], *arguments]
        self._exec = self._cluster.start_exec(metadata["name"], self._base, command)
        threading.Thread(target=_read, args=(self._exec, self._said.put), daemon=True).start()
        while not self._interruption:
            try:
                said = self._said.get(timeout=_SILENCE_SECONDS)
            except queue.Empty:
                return
            if isinstance(said, tuple):
                yield said
            elif said is not None:
                self.problem = describe(said)
                if failure := diagnosis.exec_refused(self.problem, self._cluster.namespace):
                    raise failure
            elif not self._interruption:
                return
        failure, self._interruption = self._interruption, None
        raise failure

    def heard(self) -> None:
        self._heard_at = time.monotonic()

    def send(self, data: bytes) -> None:
        if self._exec:
            self._exec.send(data)


def _read(stream: Exec, put: Callable[[Said], None]) -> None:
    try:
        for said in stream.read():
            put(said)
    except STREAM_ERRORS as error:
        put(error)
    finally:
        put(None)


class Visit:
    """With no `request`, it takes over a job that an earlier try sent. `commit` is called just before sending."""

    def __init__(
        self, cluster: Cluster, pod: Pod, watch: Watch, job_id: str, request: bytes | None, commit: Callable[[], None]
    ) -> None:
        self.report: Report | None = None
        self._caller = caller = _Caller(cluster, pod, watch.base)
        self.interrupt, self.close = caller.interrupt, caller.close
        self._namespace, self._watch, self._id = cluster.namespace, watch, job_id
        self._request, self._commit = request, commit
        self._offset, self._log_size, self._partial = 0, -1, b""

    @property
    def pod(self) -> Pod:
        return self._caller.pod

    @property
    def may_have_run(self) -> bool:
        return self._request is None

    def await_end(self) -> Failure | None:
        """Return what happened to the job, unless the runner reached its end undisturbed."""
        for _ in self._caller.tries():
            if self._exchange("run", self._id, str(self._offset), "send" if self._request else "follow"):
                break
        report = self.report
        if report and report.undisturbed:
            return None
        name, subject = self.pod["metadata"]["name"], self._watch.subject
        if not self.may_have_run or (report and not report.started):
            return diagnosis.not_taken(self.pod, self._watch.base, subject, gone=self._caller.gone)
        cause = self._cause()
        if report is None:
            return diagnosis.lost(self._namespace, name, "the pod has ended", cause, warm=True)
        return cause or diagnosis.job_ended(name, subject, killed=not report.end)

    def stop(self) -> None:
        """Cancel the job, and wait until it has said how far it got."""
        for _ in self._caller.tries() if self.may_have_run and not self.report else ():
            self._exchange("stop", self._id)
            if self.report:
                return

    def _cause(self) -> Failure | None:
        caller, give_up = self._caller, time.monotonic() + _LAG_SECONDS
        explain = partial(diagnosis.interruption, base=self._watch.base, subject=self._watch.subject)
        while not (cause := explain(caller.pod, gone=caller.gone)) and time.monotonic() < give_up:
            time.sleep(0.3)
            caller.look()
        return cause

    def _exchange(self, *arguments: str) -> bool:
        """Return whether the results and the whole log are in."""
        decoder, pending = framing.Decoder(), b""
        for channel, data in self._caller.call(*arguments):
            if channel == Exec.OUT:
                self._take_log(data)
            elif channel == Exec.ERR:
                *lines, pending = (pending + data).split(b"\n")
                for line in lines:
                    self._take_word(line, decoder)
            if self.report and self._offset == self._log_size:
                self._take_log(b"\n" if self._partial else b"")
                self._caller.send(b"\n")  # the pod may now end when idle
                return True
        return False

    def _take_word(self, line: bytes, decoder: framing.Decoder) -> None:
        if line == layout.READY and self._request:
            self._commit()
            sent, self._request = self._request, None
            self._caller.send(sent)
        elif line == layout.HEARTBEAT:
            self._caller.heard()
        elif line.startswith(layout.LOG_SIZE):
            self._log_size = int(line.removeprefix(layout.LOG_SIZE))
        else:
            try:
                if (journal := decoder.feed(line)) is not None:
                    self.report = read_report(journal)
            except ValueError as error:
                raise diagnosis.lost(self._namespace, self.pod["metadata"]["name"], str(error), warm=True) from None
            self._caller.problem = line[:200].decode(errors="replace")

    def _take_log(self, data: bytes) -> None:
        self._offset += len(data)
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines if self._watch.base in self._watch.logs else ():
            self._watch.on_line(Line(self._watch.base, datetime.now(UTC).isoformat(), line.decode(errors="replace")))
