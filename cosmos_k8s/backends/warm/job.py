"""A job in a warm pod, reached by exec. runtime/warm/client.py is the far end."""

import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Self

from cosmos_k8s.backends.bundle import as_line, request_files
from cosmos_k8s.backends.kubernetes import diagnosis, status
from cosmos_k8s.backends.kubernetes.client import Cluster, Exec
from cosmos_k8s.backends.kubernetes.execs import PodExec, warm_client
from cosmos_k8s.backends.kubernetes.files import read_exports
from cosmos_k8s.backends.kubernetes.listener import Line, PodListener
from cosmos_k8s.backends.kubernetes.manifests import describe_container
from cosmos_k8s.backends.kubernetes.status import Pod
from cosmos_k8s.backends.pod.backend import pod_settings
from cosmos_k8s.execution.backend import Exports, Handle, JobEnd
from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.execution.host import Host
from cosmos_k8s.execution.results import Report, read_report
from cosmos_k8s.execution.spec import TaskSpec
from cosmos_k8s.protocol import framing, layout

# How long the pod's status may lag behind its jobs' end.
_LAG_SECONDS = 3


class WarmJob:
    """Unless it is claimed, it takes over a job that an earlier try sent."""

    def __init__(
        self, cluster: Cluster, pod: Pod, spec: TaskSpec, host: Host, listener: PodListener, job_id: str
    ) -> None:
        self.handle = Handle(status.name(pod), pod["metadata"]["uid"], job_id)
        self._cluster, self._spec, self._listener, self._id = cluster, spec, listener, job_id
        self._exec = PodExec(cluster, pod, host.check)
        self._words: Iterator[bytes] = iter(())  # of the exec that is open
        self._report: Report | None = None
        self._was_sent = True
        self._offset, self._log_size, self._partial = 0, -1, b""

    def claim(self) -> Self:
        """Return once the pod shows the job's claims, and a runner waits for its request."""
        self._was_sent = False
        for _ in self._exec.tries():
            self._words = self._call("run", "send", given=" ".join(self._spec.claims or ()).encode() + b"\n")
            if layout.READY in self._words:
                return self
        raise diagnosis.not_taken(self._exec.pod, self._spec.subject, gone=self._exec.gone)

    def withdraw(self) -> None:
        self._exec.send(b"\n")
        self._exec.close()

    def start(self) -> None:
        settings = pod_settings(self._spec)
        deadline = settings.manifest["spec"].get("activeDeadlineSeconds", settings.deadline_seconds)
        header = json.dumps({"id": self._id, "deadline": deadline}).encode() + b"\n"
        self._was_sent = True
        self._exec.send(header + as_line(request_files(self._spec.request, self._spec.profile)))

    def follow(self) -> JobEnd:
        def is_all_in() -> bool:
            return any(self._report and self._offset == self._log_size for _ in self._words)

        if not is_all_in():
            for _ in self._exec.tries():
                self._words = self._call("run", "follow")
                if is_all_in():
                    break
        return self._end(self._failure())

    def stop(self) -> JobEnd:
        self._exec.check = lambda: None  # a second signal must not cut the wait for the report short
        if not self._was_sent:
            self.withdraw()
        for _ in self._exec.tries() if self._was_sent and not self._report else ():
            if any(self._report for _ in self._call("stop")):
                break
        return self._end(None)

    def release(self, *, green: bool) -> Exports:
        self._exec.send(b"\n")  # the pod may now end when idle
        self._exec.close()
        if green and self._report:
            return read_exports(self._cluster, self._exec.pod, self._spec.request, self._report)
        return Exports()

    def _end(self, failure: Failure | None) -> JobEnd:
        self._take_log(b"\n" if self._partial else b"")
        container = describe_container(self._exec.pod, pod_settings(self._spec))
        return JobEnd(self._report, failure, self._was_sent, container)

    def _failure(self) -> Failure | None:
        report, name, subject, runner = self._report, self.handle.pod, self._spec.subject, self._exec
        if report and report.undisturbed:
            return None
        if report and not report.started:
            return diagnosis.not_taken(runner.pod, subject, gone=runner.gone)
        give_up = time.monotonic() + _LAG_SECONDS
        while not (cause := diagnosis.interruption(runner.pod, subject, gone=runner.gone)):
            if time.monotonic() > give_up:
                break
            time.sleep(0.3)
            runner.look()
        if report is None:
            return diagnosis.lost(self._cluster.namespace, name, "the pod has ended", cause, warm=True)
        return cause or diagnosis.job_ended(name, subject, killed=not report.end)

    def _call(self, action: str, *more: str, given: bytes = b"") -> Iterator[bytes]:
        """Take in what the client sends. Yield each line that it says, and nothing for each piece of the log."""
        decoder, pending = framing.Decoder(), b""
        program = warm_client(self._exec.pod, action, self._id, str(self._offset), *more)
        for channel, data in self._exec.call(program, given):
            if channel == Exec.OUT:
                self._offset += len(data)
                self._take_log(data)
                yield b""
            elif channel == Exec.ERR:
                *lines, pending = (pending + data).split(b"\n")
                for line in lines:
                    self._take_word(line, decoder)
                    yield line

    def _take_word(self, line: bytes, decoder: framing.Decoder) -> None:
        if line == layout.HEARTBEAT:
            self._exec.heard()
        elif line.startswith(layout.LOG_SIZE):
            self._log_size = int(line.removeprefix(layout.LOG_SIZE))
        else:
            try:
                if (journal := decoder.feed(line)) is not None:
                    self._report = read_report(journal)
            except ValueError as error:
                raise diagnosis.lost(self._cluster.namespace, self.handle.pod, str(error), warm=True) from None
            self._exec.problem = line[:200].decode(errors="replace")

    def _take_log(self, data: bytes) -> None:
        pod = self._exec.pod
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines if status.base(pod) in self._listener.containers(pod) else ():
            now = datetime.now(UTC).isoformat()
            self._listener.line(pod, Line(status.base(pod), now, line.decode(errors="replace")))
