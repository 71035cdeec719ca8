"""Reads a pod's status or an API error, and says what went wrong and what to do about it."""

import re
import time
from datetime import datetime

from kubernetes.utils import parse_quantity

from cosmos_k8s.backends.kubernetes import names, status
from cosmos_k8s.backends.kubernetes.status import Pod, container
from cosmos_k8s.execution.failure import Failure, Kind, LostError, NotStartedError, RootImageError

MEMORY_SETTING = "container_resources.limits.memory in its meta.cosmos.operator_kwargs"

_SILENT_NODE_SECONDS = 45  # beyond the pod's grace period
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_REGISTRY_BUSY = re.compile(r"qps|too ?many ?requests|rate.?limit|timeout|\b50[0234] |connection reset|EOF", re.I)
_IMAGE_REFUSED = re.compile(r"not found|unknown|denied|unauthorized|forbidden|not present|invalid|no match", re.I)
_FORBIDDEN = re.compile(r'cannot (\w+) resource "([\w/]+)"')
_QUOTA = re.compile(r"requested: (\S+), used: \S+, limited: (\S+)")


def cannot_start(pod: Pod) -> Failure | None:
    """Return why a pod will not start, if waiting cannot help."""
    base, image = status.base(pod), container(pod)["image"]
    for name, each in status.statuses(pod).items():
        waiting = each.get("state", {}).get("waiting", {})
        ended = each.get("state", {}).get("terminated") or each.get("lastState", {}).get("terminated", {})
        reason, message = waiting.get("reason"), waiting.get("message", "")
        # Before Kubernetes 1.32 a back-off's message does not repeat the error.
        if reason in _PULL_ERRORS and not re.fullmatch(r'Back-off pulling image "[^"]*"', message):
            if reason in _PULL_ERRORS[2:] or not _REGISTRY_BUSY.search(message):
                problem = (
                    f"Image {each['image']} cannot be pulled; check its name, tag and image_pull_secrets: {message}"
                )
                return Failure(Kind.IMAGE, problem, retry=not _IMAGE_REFUSED.search(message))
        elif reason == "CreateContainerConfigError":
            kind = RootImageError if "runAsNonRoot" in message and name in (base, names.COLLECTOR) else Failure
            return kind(Kind.POD, f"Container {name} cannot be set up; check the pod's settings: {message}", retry=True)
        elif name in (base, names.COLLECTOR) and ended.get("reason") in ("StartError", "ContainerCannotRun"):
            return _not_runnable(image, name, ended.get("message", ""))
        elif reason == "CreateContainerError" and "executable" in message:
            return _not_runnable(image, name, message)
        elif name == names.COLLECTOR and reason == "CrashLoopBackOff" and not status.has_run(pod):
            return _not_runnable(image, name, ended.get("message", message))
    return None


def never_started(pod: Pod, seconds: float, warning: str) -> Failure:
    scheduling = status.condition(pod, "PodScheduled")
    name = status.name(pod)
    if scheduling.get("status") != "True":
        return Failure(
            Kind.UNSCHEDULABLE,
            f"No node took pod {name} in {seconds:.0f} s; lower its requests, loosen its placement, or raise "
            f"schedule_timeout_seconds: {scheduling.get('message', 'the scheduler gave no reason')}",
            retry=True,
        )
    problem = f"Pod {name} did not start in {seconds:.0f} s, so it was stopped with no results"
    return Failure(Kind.POD, f"{problem}; fix the cause or raise startup_timeout_seconds: {warning}", retry=True)


def interruption(pod: Pod, subject: str, *, gone: bool) -> Failure | None:
    """Return what Kubernetes did to a pod, if it did anything."""
    name, state = status.name(pod), pod.get("status", {})
    if (status.state(pod, "terminated") or {}).get("reason") == "OOMKilled":
        limit = container(pod).get("resources", {}).get("limits", {}).get("memory")
        where = f"at {limit}; raise" if limit else "with no limit, so the node ran short; set"
        return Failure(Kind.OUT_OF_MEMORY, f"{subject} ran out of memory {where} {MEMORY_SETTING}.", retry=True)
    if state.get("reason") == "DeadlineExceeded":
        problem = f"Pod {name} passed its deadline of {pod['spec']['activeDeadlineSeconds']} s"
        return Failure(Kind.STOPPED, f"{problem}; raise execution_timeout or active_deadline_seconds.", retry=True)
    disruption = status.condition(pod, "DisruptionTarget")
    # A reason on the pod itself means that the kubelet evicted it or turned it away.
    if cause := disruption if disruption.get("status") == "True" else state if state.get("reason") else None:
        problem = f"Pod {name} was evicted ({cause.get('reason')}: {cause.get('message', '').strip().rstrip('.')})"
        return Failure(Kind.EVICTED, f"{problem}. This is no fault of {subject}.", retry=True)
    if gone or "deletionTimestamp" in pod["metadata"]:
        return Failure(Kind.STOPPED, f"Pod {name} was deleted before {subject} ended.", retry=True)
    return None


def check_node(pod: Pod) -> None:
    """For a pod that has not ended: only its node can say that it has, and one that is cut off never does."""
    due = pod["metadata"].get("deletionTimestamp")
    if due and time.time() > datetime.fromisoformat(due).timestamp() + _SILENT_NODE_SECONDS:
        raise Failure(
            Kind.RESULT_LOST,
            f"Pod {status.name(pod)} was deleted, but node {pod['spec'].get('nodeName')} has not said that it "
            "stopped, so it may still be writing; bring the node back, or remove it from the cluster.",
            retry=True,
        )


def died(pod: Pod) -> Failure:
    """For a pod whose runner never began, or never reached its end, with no word from Kubernetes."""
    ends = {
        name: status.state(pod, "terminated", name) or {} for name in status.statuses(pod) if name != names.COLLECTOR
    }
    culprit = next((name for name, end in ends.items() if end.get("exitCode")), status.base(pod))
    looked = "" if status.is_warm(pod) else f", and container {names.COLLECTOR} found no results"
    return Failure(
        Kind.POD,
        f"Container {culprit} of pod {status.name(pod)} ended with exit code "
        f"{ends.get(culprit, {}).get('exitCode')} before dbt had finished{looked}; read the pod's log, and check "
        "the image and its entrypoint.",
        retry=True,
    )


def not_taken(pod: Pod, subject: str, *, gone: bool) -> Failure:
    """For a job that never began in a warm pod."""
    cause = interruption(pod, subject, gone=gone)
    if cause and cause.kind is Kind.OUT_OF_MEMORY:
        return cause
    if not cause and (status.state(pod, "terminated") or {}).get("exitCode"):
        return cannot_start(pod) or died(pod)
    problem = f"Warm pod {status.name(pod)} never began {subject}."
    return NotStartedError(Kind.STOPPED, problem, retry=True)


def job_ended(name: str, subject: str, *, killed: bool) -> Failure:
    """For a job that ended early in a warm pod that lives on."""
    if killed:
        problem = f"{subject} was killed in warm pod {name}, which memory running out would explain"
        return Failure(Kind.OUT_OF_MEMORY, f"{problem}; set {MEMORY_SETTING}, or warm_pod_resources.", retry=True)
    return Failure(Kind.STOPPED, f"{subject} was told to stop in warm pod {name}.", retry=True)


def exec_refused(message: str, namespace: str) -> Failure | None:
    """The client gives a refused exec as text, with the server's JSON quoted in it."""
    plain = message.replace("\\", "")
    if not (rule := _FORBIDDEN.search(plain)):
        return None
    return refused(403, f'{rule[0]}; both "get" and "create" are needed on it', "reach the pod", namespace)


def lost(namespace: str, name: str, reason: str, cause: Failure | None = None, *, warm: bool = False) -> LostError:
    where = (
        f"warm pod {namespace}/{name}" if warm else f"the log of container {names.COLLECTOR} in pod {namespace}/{name}"
    )
    problem = f"The result is lost: it was looked for in {where}, but {reason}."
    if cause:
        return LostError(cause.kind, f"{cause.message} {problem}", retry=True)
    return LostError(Kind.RESULT_LOST, problem, retry=True)


def refused(code: int, message: str, action: str, namespace: str) -> Failure:
    """For an API error that retrying the call did not, or cannot, cure."""
    if rule := _FORBIDDEN.search(message):
        fix = f'give its Role the rule {{apiGroups: [""], resources: [{rule[2]}], verbs: [{rule[1]}]}}'
        if rule[2] == "secrets":
            fix += ", or use ProfileConfig(secret_name=...)"
        problem = f"Airflow may not {rule[1]} {rule[2]} in namespace {namespace}; {fix}.\n{message}"
        return Failure(Kind.PERMISSION, problem, retry=False)
    if "exceeded quota" in message:
        problem = f"The quota of namespace {namespace} has no room; raise it, lower the pod's requests, or use a pool"
        return Failure(Kind.QUOTA, f"{problem}: {message}", retry=_could_fit(message))
    if code in (400, 403, 404, 413, 422):
        return Failure(Kind.POD, f"Kubernetes refused to {action}; correct the task's settings: {message}", retry=False)
    problem = f"Kubernetes could not {action} in namespace {namespace}; check the API server and Airflow's access to it"
    return Failure(Kind.CLUSTER, f"{problem}: {message}", retry=True)


def _not_runnable(image: str, name: str, message: str) -> Failure:
    return Failure(
        Kind.IMAGE,
        f"Container {name} cannot start in image {image}. It needs Python 3.10 or later: add it, or correct "
        f"ExecutionConfig.python_executable and entrypoint.\n{message}",
        retry=False,
    )


def _could_fit(message: str) -> bool:
    if not (match := _QUOTA.search(message)):
        return True
    requested, limited = (dict(pair.split("=") for pair in group.split(",")) for group in match.groups())
    return all(parse_quantity(amount) <= parse_quantity(limited[name]) for name, amount in requested.items())
