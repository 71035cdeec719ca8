"""One try of a task: take over its work or send it to a pod, and see it to its end."""

import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from cosmos_k8s.airflow.assignment import Assignment, Outcome
from cosmos_k8s.airflow.compat.versions import defer, exceptions
from cosmos_k8s.airflow.ledger import Ledger, Whereabouts
from cosmos_k8s.airflow.task import pod_request
from cosmos_k8s.airflow.task.callbacks import Listeners
from cosmos_k8s.backends.kubernetes import diagnosis, status
from cosmos_k8s.backends.kubernetes.files import fetch_files, share_cache
from cosmos_k8s.backends.kubernetes.launch import Launcher
from cosmos_k8s.backends.kubernetes.manifests import FALLBACK_USER, Pod, Shape, complete_pod, container
from cosmos_k8s.backends.kubernetes.payload import Payload, pack, private
from cosmos_k8s.backends.pod.follow import Follower, Watch
from cosmos_k8s.backends.warm.backend import WarmPods
from cosmos_k8s.backends.warm.job import Visit, request
from cosmos_k8s.execution.failure import Failure, Kind, killed
from cosmos_k8s.protocol.requests import Job

if TYPE_CHECKING:
    from cosmos_k8s.airflow.operators.base import DbtOperator

# A deferrable task stays this long, since most reasons for a pod not to start show at once.
_STAY_SECONDS = 15
# Within one try: a root image, a warm pod that was just ending, one that ran out of memory, then the task's own.
_LAUNCHES = 4


class Attempt:
    """`event` is the trigger's, when a deferred task resumes."""

    def __init__(
        self, operator: "DbtOperator", context: Mapping[str, Any], work: Assignment, event: dict[str, Any] | None
    ) -> None:
        self._operator, self._context, self._work, self._event = operator, context, work, event
        self._base = operator.base_container_name
        self._draft = pod_request.draft(operator, context)
        self._cluster = operator.cluster(self._draft["metadata"]["namespace"])
        self._launcher = Launcher(self._cluster, self._check, operator.schedule_timeout_seconds)
        self._listeners = Listeners(operator, context)
        self._ledger = Ledger(operator, context, work, self._draft, resuming=event is not None)
        self._progress = self._ledger.progress
        self._session: Follower | Visit | None = None

    def run(self) -> Outcome:
        try:
            if self._progress.sent:
                outcome = self._take_over(self._progress.sent)
                # An earlier try's mishap should not use up this one as well.
                if self._event or not (outcome.failure and outcome.failure.retry):
                    return outcome
                self._operator.log.info("The previous try did not finish: %s", outcome.failure.message)
            self._ledger.check_retry()
            for _ in range(_LAUNCHES):
                had_own_pod = self._progress.own_pod
                outcome = self._launch()
                if not self._can_adapt(outcome.failure, had_own_pod):
                    break
                self._draft = pod_request.draft(self._operator, self._context)
        except Failure as failure:
            return self._ledger.give_up(failure)
        return outcome

    def interrupt(self) -> None:
        if self._session:
            self._session.interrupt(killed())

    def _check(self) -> None:
        if self._operator._killed:
            raise killed()

    def _can_adapt(self, failure: Failure | None, had_own_pod: bool) -> bool:
        """Whether the failure was one that another pod cures at once."""
        log = self._operator.log
        if isinstance(failure, diagnosis.RootImageError) and not self._progress.user:
            log.info("The image has no numeric non-root user, so it runs as %s.", FALLBACK_USER)
            self._progress.user = FALLBACK_USER
            return True
        if failure and failure.retry and self._progress.own_pod and not had_own_pod:
            log.warning("%s It runs again in a pod of its own.", failure.message)
            return True
        return isinstance(failure, diagnosis.NotStartedError)

    def _launch(self) -> Outcome:
        operator, work, progress, ti = self._operator, self._work, self._progress, self._context["ti"]
        job = self._ledger.remaining(work.job)
        shape = replace(pod_request.shape(operator), user=progress.user, memory=progress.memory)
        cache: tuple[str, ...] = ()
        if (prepared := work.prepared) and prepared.image == container(self._draft, self._base).get("image"):
            cache = prepared.cache_secrets
            if work.pinned:
                job = replace(job, fingerprint=prepared.fingerprint)
                shape = replace(shape, image=prepared.pinned_image, user=progress.user or prepared.user)

        exclusive = operator.max_active_tis_per_dag == 1 and job.role in ("nodes", "command")
        self._launcher.make_way(self._draft["metadata"]["labels"], self._base, exclusive=exclusive)
        if work.sharing:
            pods = WarmPods(self._cluster, self._launcher, self._draft, self._base, work.sharing)
            pods.make_way(exclusive=exclusive, again=ti.try_number > 1, everyone=job.role == "finish")
            payload = Payload([], None, operator.profile_config.secret_name, cache)
            if work.sharing.wanted and not progress.own_pod and (pod := pods.provide(shape, payload)):
                return self._in_warm_pod(pod, pods.new_job_id(), job, shape)
        return self._in_own_pod(job, shape, cache)

    def _in_own_pod(self, job: Job, shape: Shape, cache: tuple[str, ...]) -> Outcome:
        operator, work = self._operator, self._work
        payload = pack(job, work.profile.files, work.profile.secrets, operator.profile_config.secret_name, cache)
        pod = self._listeners.manifest_created(complete_pod(self._draft, shape, payload))
        start_within = operator.schedule_timeout_seconds + operator.startup_timeout_seconds
        commit = partial(self._ledger.save, Whereabouts(pod["metadata"]["name"]))
        try:
            pod = self._launcher.launch(pod, payload, start_within, commit)
        except Failure as failure:
            if failure.kind is not Kind.CLUSTER:  # otherwise the pod may exist, and run
                self._ledger.save(None)
            raise
        self._listeners.created(pod)
        follower = Follower(self._cluster, pod, self._watch(pod))
        # Files can be read only from a pod that still runs.
        return self._see_through(follower, may_defer=operator.deferrable and not (job.survey or job.exports))

    def _in_warm_pod(self, pod: Pod, job_id: str, job: Job, shape: Shape) -> Outcome:
        if not status.has_run(pod, self._base):
            with closing(Follower(self._cluster, pod, self._watch(pod))) as self._session:
                try:
                    self._check()
                    self._session.await_start()
                except Failure as failure:
                    if not self._operator._killed:
                        self._cluster.delete_pod(pod["metadata"]["name"])
                    return self._ledger.record(None, None, failure, may_have_run=False)
                pod = self._session.pod
        metadata, profile = pod["metadata"], self._work.profile
        self._listeners.visiting(pod)
        deadline = self._draft["spec"].get("activeDeadlineSeconds", shape.deadline_seconds)
        sent = request(job_id, job, private(profile.files, profile.secrets), deadline)
        commit = partial(self._ledger.save, Whereabouts(metadata["name"], metadata["uid"], job_id))
        return self._see_through(Visit(self._cluster, pod, self._watch(pod), job_id, sent, commit))

    def _take_over(self, sent: Whereabouts) -> Outcome:
        pod = self._cluster.read_pod(sent.pod)
        if not pod or sent.uid not in (None, pod["metadata"]["uid"]):
            failure = diagnosis.lost(self._cluster.namespace, sent.pod, "the pod was deleted", warm=bool(sent.job))
            return self._ledger.record(None, None, failure, may_have_run=True)
        self._operator.log.info("Taking over the work in pod %s.", sent.pod)
        self._listeners.resumed(pod, self._event)
        if sent.job:
            return self._see_through(Visit(self._cluster, pod, self._watch(pod), sent.job, None, lambda: None))
        return self._see_through(Follower(self._cluster, pod, self._watch(pod)), inherited=self._event is None)

    def _watch(self, pod: Pod) -> Watch:
        return self._listeners.watch(pod, self._work.subject, self._event)

    def _see_through(self, session: Follower | Visit, *, may_defer: bool = False, inherited: bool = False) -> Outcome:
        operator = self._operator

        def record(failure: Failure | None) -> Outcome:
            return self._ledger.record(session.pod, session.report, failure, may_have_run=session.may_have_run)

        with closing(session) as self._session:
            try:
                self._check()
                if isinstance(session, Follower):
                    self._before_waiting(session, may_defer=may_defer, inherited=inherited)
                failure = session.await_end()
            except exceptions.TaskDeferred:
                raise
            except Failure as raised:
                if operator._killed and operator.on_kill_action == "keep_pod":
                    raise
                failure = self._stop(session, raised)
            except BaseException as raised:  # Airflow's timeout is one
                if operator.on_kill_action != "keep_pod":
                    with suppress(Failure):
                        record(self._stop(session, Failure(Kind.STOPPED, repr(raised), retry=True)))
                raise
        outcome = record(failure)
        green = outcome.failure is None
        if green:
            source = (self._cluster, session.pod, self._base, operator.execution_config.python_executable)
            outcome = replace(outcome, files=fetch_files(*source, outcome.report.exported))
            if self._work.job.share_cache:
                outcome = replace(outcome, cache_secrets=share_cache(*source))
        if isinstance(session, Follower):
            self._dispose(session.pod, green=green, keep=bool(outcome.cache_secrets))  # it owns them
        return outcome

    def _before_waiting(self, follower: Follower, *, may_defer: bool, inherited: bool) -> None:
        if time.time() >= (self._event or {}).get("_execution_deadline", float("inf")):
            raise Failure(Kind.STOPPED, "The task ran out of time; raise its execution_timeout.", retry=True)
        if inherited and not (follower.ran or follower.ended):  # its Secret may never have been made
            raise Failure(Kind.STOPPED, f"Pod {follower.name} had not started.", retry=True)
        if may_defer:
            follower.await_start(_STAY_SECONDS)
            if not follower.ended:
                self._operator.pod = pod_request.to_object(follower.pod)
                defer(self._operator, self._context)

    def _stop(self, session: Follower | Visit, failure: Failure) -> Failure:
        self._session = None  # a second signal must not cut the wait for the report short
        try:
            session.stop()
        except Failure:
            raise failure from None  # the work's fate is unknown, so the next try looks for it
        return failure

    def _dispose(self, pod: Pod, *, green: bool, keep: bool) -> None:
        self._listeners.ended(pod, self._cluster, failed=not green)
        action = self._operator.on_finish_action
        if not keep and (action == "delete_pod" or (action == "delete_succeeded_pod" and green)):
            try:
                self._cluster.delete_pod(pod["metadata"]["name"])
            except Failure as failure:
                self._operator.log.warning("%s", failure.message)
        self._listeners.cleaned(pod)
