"""Follows one pod from its creation until its results are in, or are known to be lost."""

import time
from collections.abc import Callable
from datetime import datetime

from cosmos_k8s.backends.kubernetes import diagnosis, names, status
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.listener import Line, PodListener
from cosmos_k8s.backends.kubernetes.status import Pod
from cosmos_k8s.backends.pod.streams import Changed, Event, PodStreams
from cosmos_k8s.backends.waiting import next_within
from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.execution.results import Report
from cosmos_k8s.execution.spec import PodSettings
from cosmos_k8s.protocol.layout import LAST_LINE

_EVENTS_EVERY_SECONDS = 5
# An operator such as External Secrets may be about to make what a volume lacks.
_MISSING_VOLUME_SECONDS = 20
# How long the status may lag behind the results, and the results behind the status.
_LAG_SECONDS = 10
_UNREADABLE_SECONDS = 120


class Follower:
    def __init__(
        self, cluster: Cluster, pod: Pod, settings: PodSettings, listener: PodListener, check: Callable[[], None]
    ) -> None:
        self.pod = pod
        self.gone = False
        self.report: Report | None = None
        self.ran = False  # whether dbt's container ran, or could have while nobody was watching
        self._cluster, self._settings, self._listener, self._check = cluster, settings, listener, check
        self._name, self._base, self._logs = status.name(pod), status.base(pod), listener.containers(pod)
        self._streams = PodStreams(cluster, pod, listener.logs_after)
        self._reading = False
        self._log_complete = False
        self._warnings: dict[str, str] = {}
        self._take(Changed(pod, gone=False))

    @property
    def ended(self) -> bool:
        return self.gone or status.has_ended(self.pod)

    def close(self) -> None:
        self._streams.close()

    def await_start(self, at_most: float = float("inf")) -> None:
        """Raise Failure if the pod will not start. Pod timeouts count from the pod's creation."""
        give_up = time.monotonic() + at_most
        while not (self.ran or self.ended or self.report) and time.monotonic() < give_up:
            self._check_start()
            if event := next_within(self._streams.events, _EVENTS_EVERY_SECONDS, self._check):
                self._take(event)
            else:
                self._read_events()

    def await_end(self, subject: str, *, waits_for_reader: bool) -> Failure | None:
        """Return what happened to the pod, unless the runner reached its end undisturbed."""
        self._read()
        self.await_start()
        if self.ran:
            self._listener.event("on_pod_starting", self.pod)
        while not self._wait_until(lambda: self.ended or self.report is not None, _EVENTS_EVERY_SECONDS):
            try:
                diagnosis.check_node(self.pod)
            except Failure as failure:
                return failure
        self._collect()
        self._finish_logs()
        if self.report and self.report.undisturbed:
            if status.annotation(self.pod, names.KEEP) and not waits_for_reader:
                self._wait_until(
                    lambda: self.ended, _LAG_SECONDS
                )  # finish would take it for one that a dead worker left
            return None

        self._wait_until(lambda: self.ended, _LAG_SECONDS)
        cause = diagnosis.interruption(self.pod, subject, gone=self.gone)
        if not (cause or self.report) and (cause := diagnosis.cannot_start(self.pod)):
            return cause
        if self.report is None and self.ran:
            return diagnosis.lost(self._cluster.namespace, self._name, self._streams.result_problem, cause)
        return cause or diagnosis.cannot_start(self.pod) or diagnosis.died(self.pod)

    def stop(self) -> None:
        """Delete the pod, and wait until dbt has stopped in it and said how far it got."""
        self._check = lambda: None  # a second signal must not cut this short
        self._read()
        if not self.gone:
            self._cluster.delete_pod(self._name)
        grace = self.pod["spec"].get("terminationGracePeriodSeconds", 30)
        self._wait_until(lambda: self.ended or self.report is not None, grace + _LAG_SECONDS)
        if self.ended:
            self._collect()

    def _read(self) -> None:
        self._reading = True
        self._take(Changed(self.pod, self.gone))

    def _wait_until(self, done: Callable[[], bool], seconds: float = float("inf")) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            if (event := next_within(self._streams.events, deadline - time.monotonic(), self._check)) is None:
                return False
            self._take(event)
        return True

    def _take(self, event: Event) -> None:
        match event:
            case Failure():
                raise event
            case Report():
                self.report = self.report or event
            case Line(text=text, container=container) if text.endswith(LAST_LINE) and container == self._base:
                self._log_complete = True
            case Line():
                self._listener.line(self.pod, event)
            case Changed(pod, gone):
                self.pod, self.gone = pod, gone
                self.ran = self.ran or event.unseen or status.has_run(pod)
                if self._reading:
                    for container in self._logs:
                        if status.has_run(pod, container):
                            self._streams.follow_log(container)
                    if self.ran or status.has_run(pod, names.COLLECTOR):
                        self._streams.follow_results()

    def _collect(self) -> None:
        """A stream can stall in silence, so once dbt has ended the log is also read afresh."""
        began = time.monotonic()
        while self.ran and not self._wait_until(lambda: self.report is not None, 1):
            found = False if self.gone else self._streams.read_results(follow=False)
            still_writing = status.state(self.pod, "running", names.COLLECTOR) is not None and not self.gone
            patience = _UNREADABLE_SECONDS if found is None else _LAG_SECONDS if still_writing else 1.5
            if not found and time.monotonic() - began > patience:
                self._wait_until(lambda: self.report is not None, 0)
                return

    def _finish_logs(self) -> None:
        expected = self._base in self._logs and self.report is not None and bool(self.report.end)
        if expected:
            self._wait_until(lambda: self._log_complete, 2)
        for container in self._logs:
            if container != self._base or not self._log_complete:
                self._streams.catch_up(container)
        self._wait_until(lambda: False, 0)

    def _check_start(self) -> None:
        if failure := diagnosis.cannot_start(self.pod):
            raise failure
        scheduling = status.condition(self.pod, "PodScheduled")
        if scheduling.get("status") == "True":
            began, limit = scheduling["lastTransitionTime"], self._settings.startup_timeout
        else:
            began, limit = self.pod["metadata"]["creationTimestamp"], self._settings.schedule_timeout
            self._warn("FailedScheduling", scheduling.get("message", ""))
        waited = time.time() - datetime.fromisoformat(began).timestamp()
        mounted = status.condition(self.pod, "PodReadyToStartContainers").get("status") == "True"
        if not mounted and "not found" in self._warnings.get("FailedMount", ""):
            limit = min(limit, _MISSING_VOLUME_SECONDS)
        if waited > limit:
            raise diagnosis.never_started(self.pod, waited, "; ".join(self._warnings.values()) or "no event says why")

    def _read_events(self) -> None:
        for event in self._cluster.events(self.pod):
            if event.get("type") == "Warning":
                self._warn(event["reason"], event.get("message", ""))

    def _warn(self, reason: str, message: str) -> None:
        if message and self._warnings.get(reason) != message:
            self._warnings[reason] = message
            self._listener.waiting(f"Pod {self._name} is waiting ({reason}): {message}")
