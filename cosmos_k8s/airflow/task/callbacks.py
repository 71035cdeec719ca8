"""Tells the task's log, XCom and KubernetesPodOperator's callbacks about a pod, as that operator would."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from cosmos_k8s.airflow.task import pod_request
from cosmos_k8s.airflow.task.arguments import OperatorArguments
from cosmos_k8s.backends.kubernetes import names
from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.listener import Line, PodListener
from cosmos_k8s.backends.kubernetes.status import Pod


class PodCallbacks(PodListener):
    """`event` is the trigger's, when a deferred task resumes."""

    def __init__(self, operator: OperatorArguments, context: Mapping[str, Any], event: dict[str, Any] | None) -> None:
        self._operator, self._context, self._event = operator, context, event
        self._converted: tuple[Pod, Any] | None = None
        if logged := (event or {}).get("last_log_time"):  # how far the trigger got
            self.logs_after = logged.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")

    def containers(self, pod: Pod) -> list[str]:
        operator = self._operator
        main = _chosen(pod, "containers", operator.container_logs) if operator.get_logs else []
        return main + _chosen(pod, "initContainers", operator.init_container_logs)

    def line(self, pod: Pod, line: Line) -> None:
        operator = self._operator
        if operator.log_formatter:
            operator.log.info("%s", operator.log_formatter(line.container, line.text))
        else:
            prefix = f"[{line.container}] " if operator.container_name_log_prefix_enabled else ""
            operator.log.info("%s", prefix + line.text)
        if operator.on_line:
            operator.on_line(line.text)
        details = {"line": line.text, "container_name": line.container}
        if operator.callbacks:
            self.event("progress_callback", pod, **details, timestamp=datetime.fromisoformat(line.timestamp))

    def waiting(self, message: str) -> None:
        if self._operator.log_events_on_startup:
            super().waiting(message)

    def manifest_created(self, pod: Pod) -> Pod:
        if not self._operator.callbacks:
            return pod
        request = pod_request.to_object(pod)
        self._call("on_pod_manifest_created", pod_request=request)
        return pod_request.to_dict(request)

    def attached(self, pod: Pod) -> None:
        if self._event is None:
            for key in ("name", "namespace"):
                self._context["ti"].xcom_push(key=f"pod_{key}", value=pod["metadata"][key])
            return
        if self._event.get("status") == "error":
            self._operator.log.warning("The trigger gave up, so the task looks itself: %s", self._event.get("message"))
        self.event("on_operator_resuming", pod, event=self._event)

    def event(self, name: str, pod: Pod, **details: Any) -> None:
        if self._operator.callbacks:
            if not (self._converted and self._converted[0] is pod):  # once for all the lines of its log
                self._converted = (pod, pod_request.to_object(pod))
            self._call(name, pod=self._converted[1], **details)

    def failed(self, pod: Pod, cluster: Cluster) -> None:
        for event in cluster.events(pod) if self._operator.log_events_on_failure else ():
            self._operator.log.info("Pod event: %s: %s", event.get("reason"), event.get("message"))
        if self._operator.log_pod_spec_on_failure:
            self._operator.log.info("The pod:\n%s", pod_request.show(pod))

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
