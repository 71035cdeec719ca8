"""Follows one pod from its creation until its results are in, or are known to be lost."""

import logging
import queue
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime

from cosmos_k8s.backends.kubernetes import diagnosis, names, status
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.manifests import Pod
from cosmos_k8s.backends.kubernetes.streams import Changed, Feeds, Line
from cosmos_k8s.execution.failure import Failure
from cosmos_k8s.execution.results import Report
from cosmos_k8s.protocol.layout import LAST_LINE

log = logging.getLogger(__name__)

_EVENTS_EVERY_SECONDS = 5
# An operator such as External Secrets may be about to make what a volume lacks.
_MISSING_VOLUME_SECONDS = 20
# How long the status may lag behind the results, and the results behind the status.
_LAG_SECONDS = 10
_UNREADABLE_SECONDS = 120


@dataclass(frozen=True)
class Watch:
    """How to follow a pod."""

    base: str
    subject: str  # what a message calls the work
    schedule_timeout: float
    startup_timeout: float
    logs: Collection[str]  # the containers whose lines go to on_line
    on_line: Callable[[Line], None]
    on_start: Callable[[Pod], None]
    log_events: bool = True
    logs_after: str = ""


class Follower:
    def __init__(self, cluster: Cluster, pod: Pod, watch: Watch) -> None:
        self.pod = pod
        self.gone = False
        self.report: Report | None = None
        self.ran = False  # whether dbt's container ran, or could have while nobody was watching
        self._cluster = cluster
        self._watch = watch
        self._feeds = Feeds(cluster, pod, watch.logs_after)
        self._reading = False
        self._log_complete = False
        self._warnings: dict[str, str] = {}
        self._take(Changed(pod, gone=False))

    @property
    def name(self) -> str:
        return str(self.pod["metadata"]["name"])

    @property
    def ended(self) -> bool:
        return self.gone or status.has_ended(self.pod, self._watch.base)

    @property
    def may_have_run(self) -> bool:
        """Only the kubelet's last word proves that a pod on a node never started."""
        return self.ran or ("nodeName" in self.pod["spec"] and self.pod["status"].get("phase") != "Failed")

    def interrupt(self, failure: Failure) -> None:
        """Make the current wait raise. A signal handler may call this."""
        self._feeds.events.put(failure)

    def close(self) -> None:
        self._feeds.close()

    def await_start(self, at_most: float = float("inf")) -> None:
        """Raise Failure if the pod will not start. Pod timeouts count from the pod's creation."""
        give_up = time.monotonic() + at_most
        while not (self.ran or self.ended or self.report) and time.monotonic() < give_up:
            self._check_start()
            try:
                self._take(self._feeds.events.get(timeout=_EVENTS_EVERY_SECONDS))
            except queue.Empty:
                self._read_events()

    def await_end(self) -> Failure | None:
        """Return what happened to the pod, unless the runner reached its end undisturbed."""
        self._read()
        self.await_start()
        if self.ran:
            self._watch.on_start(self.pod)
        while not self._pump(lambda: self.ended or self.report is not None, _EVENTS_EVERY_SECONDS):
            if failure := diagnosis.stranded(self.pod):
                return failure
        self._collect()
        self._finish_logs()
        if self.report and self.report.undisturbed:
            waits_for_reader = self.report.survey or self.report.exported
            if names.KEEP in self.pod["metadata"]["annotations"] and not waits_for_reader:
                self._pump(lambda: self.ended, _LAG_SECONDS)  # finish would take it for one that a dead worker left
            return None

        self._pump(lambda: self.ended, _LAG_SECONDS)
        base = self._watch.base
        cause = diagnosis.interruption(self.pod, base, self._watch.subject, gone=self.gone)
        if not (cause or self.report) and (failure := diagnosis.cannot_start(self.pod, base)):
            return failure
        if self.report is None and self.ran:
            return diagnosis.lost(self._cluster.namespace, self.name, self._feeds.result_problem, cause)
        return cause or diagnosis.cannot_start(self.pod, base) or diagnosis.died(self.pod, base)

    def stop(self) -> None:
        """Delete the pod, and wait until dbt has stopped in it and said how far it got."""
        self._read()
        if not self.gone:
            self._cluster.delete_pod(self.name)
        grace = self.pod["spec"].get("terminationGracePeriodSeconds", 30)
        self._pump(lambda: self.ended or self.report is not None, grace + _LAG_SECONDS)
        if self.ended:
            self._collect()

    def _read(self) -> None:
        self._reading = True
        self._take(Changed(self.pod, self.gone))

    def _pump(self, done: Callable[[], bool], seconds: float = float("inf")) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            left = deadline - time.monotonic()
            try:
                self._take(self._feeds.events.get(timeout=max(min(left, 60), 0)))
            except queue.Empty:
                if left <= 60:
                    return False
        return True

    def _take(self, event: Changed | Line | Report | Failure) -> None:
        match event:
            case Failure():
                raise event
            case Report():
                self.report = self.report or event
            case Line(text=text, container=container) if text.endswith(LAST_LINE) and container == self._watch.base:
                self._log_complete = True
            case Line():
                self._watch.on_line(event)
            case Changed(pod, gone):
                self.pod, self.gone = pod, gone
                self.ran = self.ran or event.unseen or status.has_run(pod, self._watch.base)
                if self._reading:
                    for container in self._watch.logs:
                        if status.has_run(pod, container):
                            self._feeds.follow_log(container)
                    if self.ran or status.has_run(pod, names.COLLECTOR):
                        self._feeds.follow_results()

    def _collect(self) -> None:
        """A stream can stall in silence, so once dbt has ended the log is also read afresh."""
        began = time.monotonic()
        while self.ran and not self._pump(lambda: self.report is not None, 1):
            found = False if self.gone else self._feeds.read_results(follow=False)
            still_writing = status.state(self.pod, names.COLLECTOR, "running") is not None and not self.gone
            patience = _UNREADABLE_SECONDS if found is None else _LAG_SECONDS if still_writing else 1.5
            if not found and time.monotonic() - began > patience:
                self._pump(lambda: self.report is not None, 0)
                return

    def _finish_logs(self) -> None:
        expected = self._watch.base in self._watch.logs and self.report is not None and bool(self.report.end)
        if expected:
            self._pump(lambda: self._log_complete, 2)
        for container in self._watch.logs:
            if container != self._watch.base or not self._log_complete:
                self._feeds.catch_up(container)
        self._pump(lambda: False, 0)

    def _check_start(self) -> None:
        if failure := diagnosis.cannot_start(self.pod, self._watch.base):
            raise failure
        scheduling = status.condition(self.pod, "PodScheduled")
        if scheduling.get("status") == "True":
            began, limit = scheduling["lastTransitionTime"], self._watch.startup_timeout
        else:
            began, limit = self.pod["metadata"]["creationTimestamp"], self._watch.schedule_timeout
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
            if self._watch.log_events:
                log.warning("Pod %s is waiting (%s): %s", self.name, reason, message)
