"""Tells the task's log, XCom and KubernetesPodOperator's callbacks about a pod, as that operator would."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from cosmos_k8s.airflow.task import pod_request
from cosmos_k8s.backends.kubernetes import names
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.manifests import Pod
from cosmos_k8s.backends.kubernetes.streams import Line
from cosmos_k8s.backends.pod.follow import Watch

if TYPE_CHECKING:
    from cosmos_k8s.airflow.operators.base import DbtOperator


class Listeners:
    def __init__(self, operator: "DbtOperator", context: Mapping[str, Any]) -> None:
        self._operator = operator
        self._context = context

    def manifest_created(self, pod: Pod) -> Pod:
        """Return the pod as the callbacks leave it."""
        if not self._operator.callbacks:
            return pod
        request = pod_request.to_object(pod)
        self._call("on_pod_manifest_created", pod_request=request)
        return pod_request.to_dict(request)

    def created(self, pod: Pod) -> None:
        self._operator.log.info("Created pod %s/%s.", pod["metadata"]["namespace"], pod["metadata"]["name"])
        self._announce(pod)
        self._tell("on_pod_creation", pod)

    def visiting(self, pod: Pod) -> None:
        self._operator.log.info("Running in warm pod %s/%s.", pod["metadata"]["namespace"], pod["metadata"]["name"])
        self._announce(pod)

    def resumed(self, pod: Pod, event: dict[str, Any] | None) -> None:
        if event is None:
            self._announce(pod)
        else:
            if event.get("status") == "error":
                self._operator.log.warning("The trigger gave up, so the task looks itself: %s", event.get("message"))
            self._tell("on_operator_resuming", pod, event=event)

    def watch(self, pod: Pod, subject: str, event: dict[str, Any] | None) -> Watch:
        operator = self._operator
        logs = _chosen(pod, "containers", operator.container_logs) if operator.get_logs else []
        logged = (event or {}).get("last_log_time")  # how far the trigger got
        as_object = pod_request.to_object(pod) if operator.callbacks else None
        return Watch(
            base=operator.base_container_name,
            subject=subject,
            schedule_timeout=operator.schedule_timeout_seconds,
            startup_timeout=operator.startup_timeout_seconds,
            logs=logs + _chosen(pod, "initContainers", operator.init_container_logs),
            on_line=lambda line: self._line(line, as_object),
            on_start=lambda started: self._tell("on_pod_starting", started),
            log_events=operator.log_events_on_startup,
            logs_after=logged.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f") if logged else "",
        )

    def ended(self, pod: Pod, cluster: Cluster, *, failed: bool) -> None:
        self._tell("on_pod_completion", pod)
        self._tell("on_pod_teardown", pod)
        if failed and self._operator.log_events_on_failure:
            for event in cluster.events(pod):
                self._operator.log.info("Pod event: %s: %s", event.get("reason"), event.get("message"))
        if failed and self._operator.log_pod_spec_on_failure:
            self._operator.log.info("The pod:\n%s", pod_request.show(pod))

    def cleaned(self, pod: Pod) -> None:
        self._tell("on_pod_cleanup", pod)

    def _announce(self, pod: Pod) -> None:
        for key in ("name", "namespace"):
            self._context["ti"].xcom_push(key=f"pod_{key}", value=pod["metadata"][key])

    def _line(self, line: Line, pod: Any) -> None:
        operator = self._operator
        if operator.log_formatter:
            operator.log.info("%s", operator.log_formatter(line.container, line.text))
        else:
            operator.log.info(
                "%s", f"[{line.container}] {line.text}" if operator.container_name_log_prefix_enabled else line.text
            )
        if operator._progress_callback:
            operator._progress_callback(line.text)
        if operator.callbacks:
            timestamp = datetime.fromisoformat(line.timestamp)
            self._call("progress_callback", line=line.text, container_name=line.container, timestamp=timestamp, pod=pod)

    def _tell(self, name: str, pod: Pod, **details: Any) -> None:
        if self._operator.callbacks:
            self._call(name, pod=pod_request.to_object(pod), **details)

    def _call(self, name: str, **details: Any) -> None:
        operator = self._operator
        for callback in operator.callbacks:
            getattr(callback, name)(
                client=operator.client, mode="sync", context=self._context, operator=operator, **details
            )


def _chosen(pod: Pod, kind: str, wanted: Any) -> list[str]:
    wanted = [wanted] if isinstance(wanted, str) else wanted or ()
    present = (each["name"] for each in pod["spec"].get(kind, ()) if each["name"] != names.COLLECTOR)
    return [name for name in present if wanted is True or name in wanted]
