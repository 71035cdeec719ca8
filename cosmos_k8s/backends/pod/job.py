"""A job in a pod of its own. The pod cannot run dbt until it has its request, in Secrets that it owns or by exec."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from cosmos_k8s.backends.bundle import Files, as_line
from cosmos_k8s.backends.kubernetes import names, status
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.execs import ask
from cosmos_k8s.backends.kubernetes.files import read_exports
from cosmos_k8s.backends.kubernetes.listener import PodListener
from cosmos_k8s.backends.kubernetes.manifests import describe_container, secret_name
from cosmos_k8s.backends.kubernetes.payload import owned_secret
from cosmos_k8s.backends.kubernetes.status import Pod
from cosmos_k8s.backends.pod.follow import Follower
from cosmos_k8s.backends.waiting import wait_while
from cosmos_k8s.execution.backend import Deferred, Exports, Handle, JobEnd
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.host import Host
from cosmos_k8s.execution.spec import PodSettings, TaskSpec
from cosmos_k8s.protocol import layout
from cosmos_k8s.protocol.requests import ListRelations, Prepare, is_read_afterwards

log = logging.getLogger(__name__)
T = TypeVar("T")

# A deferrable task stays this long, since most reasons for a pod not to start show at once.
_STAY_SECONDS = 15
# The first whole line that comes is the request.
_DELIVER = (
    f"import os,sys;line=sys.stdin.buffer.readline();assert line.endswith(b'\\n');path='{layout.REQUEST_FILE}';"
    "draft=path+str(os.getpid());open(draft,'wb',0).write(line.strip());"
    f"os.access(path,os.F_OK) or os.link(draft,path);print('{layout.ANSWERED}')"
)


class PodJob:
    """`request` is the contents of its Secrets, or files to send by exec, or None for a pod that is adopted."""

    def __init__(
        self,
        cluster: Cluster,
        pod: Pod,
        spec: TaskSpec,
        host: Host,
        listener: PodListener,
        request: list[Files] | Files | None,
    ) -> None:
        assert isinstance(spec.where, PodSettings)
        self.handle = Handle(status.name(pod))
        self._cluster, self._spec, self._settings = cluster, spec, spec.where
        self._host, self._listener, self._request = host, listener, request
        self._may_have_request = request is None
        self._follower = Follower(cluster, pod, spec.where, listener, host.check)

    def start(self) -> None:
        pod, request = self._follower.pod, self._request
        log.info("Created pod %s/%s.", self._cluster.namespace, self.handle.pod)
        for index, files in enumerate(request) if isinstance(request, list) else ():
            secret = owned_secret(pod, secret_name(self.handle.pod, index), files)
            self._may_have_request = True
            try:
                within_quota(partial(self._cluster.create_secret, secret), self._settings, self._host.check)
            except Failure as failure:
                self._may_have_request = failure.kind is Kind.CLUSTER  # the answer may be all that was lost
                raise
        self._listener.attached(pod)
        self._listener.event("on_pod_creation", pod)
        if isinstance(request, dict):
            self._follower.await_start()
            self._may_have_request = True
            self._deliver(as_line(request))

    def follow(self) -> JobEnd:
        follower, request = self._follower, self._spec.request
        if self._request is None and not self._host.resuming:  # the try that made it may never have sent its request
            if not (follower.ran or follower.ended):
                raise Failure(Kind.STOPPED, f"Pod {self.handle.pod} had not started.", retry=True)
            if status.annotation(follower.pod, names.BY_EXEC):
                self._deliver(b"\n")
        # Files can be read only from a pod that still runs.
        stays = is_read_afterwards(request) or isinstance(request, Prepare | ListRelations)
        if self._request and self._settings.deferrable and not stays:
            follower.await_start(_STAY_SECONDS)
            if not follower.ended:
                follower.close()
                raise Deferred(follower.pod)
        return self._end(follower.await_end(self._spec.subject, waits_for_reader=is_read_afterwards(request)))

    def stop(self) -> JobEnd:
        if self._may_have_request:
            self._follower.stop()
            return self._end(None)
        self._cluster.delete_pod(self.handle.pod, grace_period_seconds=0)
        return replace(self._end(None), report=None, may_have_run=False)

    def release(self, *, green: bool) -> Exports:
        pod, report, request = self._follower.pod, self._follower.report, self._spec.request
        exports = read_exports(self._cluster, pod, request, report) if green and report else Exports()
        self._listener.event("on_pod_completion", pod)
        self._listener.event("on_pod_teardown", pod)
        if not green:
            self._listener.failed(pod, self._cluster)
        action = self._settings.on_finish_action
        is_spent = green and (action == "delete_succeeded_pod" or isinstance(request, ListRelations))
        if (action == "delete_pod" or is_spent) and not exports.cache_secrets:  # which the pod owns
            try:
                self._cluster.delete_pod(self.handle.pod)
            except Failure as failure:
                log.warning("%s", failure.message)
        self._listener.event("on_pod_cleanup", pod)
        return exports

    def _deliver(self, line: bytes) -> None:
        ask(self._cluster, self._follower.pod, self._host.check, [_DELIVER], line)

    def _end(self, failure: Failure | None) -> JobEnd:
        follower = self._follower
        follower.close()
        may_have_run = follower.ran or status.may_have_run(follower.pod)
        return JobEnd(follower.report, failure, may_have_run, describe_container(follower.pod, self._settings))


def within_quota(create: Callable[[], T], settings: PodSettings, check: Callable[[], None]) -> T:
    deadline, created = time.monotonic() + settings.schedule_timeout, []

    def no_room() -> str | None:
        try:
            created.append(create())
        except Failure as failure:
            if failure.kind is not Kind.QUOTA or not failure.retry or time.monotonic() > deadline:
                raise
            return f"Waiting up to {deadline - time.monotonic():.0f} s more for room. {failure.message}"
        return None

    wait_while(no_room, check)
    return created[0]
