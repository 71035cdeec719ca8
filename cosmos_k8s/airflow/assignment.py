"""What an operator hands to the machinery that runs its pod, and what it gets back."""

from dataclasses import dataclass, field

from cosmos_k8s.airflow.task.dag_run import Prepared
from cosmos_k8s.backends.kubernetes import names, status
from cosmos_k8s.backends.kubernetes.manifests import Pod
from cosmos_k8s.backends.warm.backend import Sharing
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.results import NodeResult, Report
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.protocol.requests import Job


@dataclass(frozen=True)
class Outcome:
    report: Report  # with the good results of earlier tries added
    failure: Failure | None
    fresh: list[NodeResult] = field(default_factory=list)  # what this try's pods gave
    pod: Pod | None = None
    files: dict[str, bytes] = field(default_factory=dict, repr=False)  # the job's exports, if it was green
    cache_secrets: tuple[str, ...] = ()

    def exit_code(self, base: str) -> int | None:
        """dbt's, or else that of the container, if it was the task's own."""
        if self.report.end or not self.pod or names.WARM in self.pod["metadata"]["labels"]:
            return self.report.end.get("exit_code")
        return (status.state(self.pod, base, "terminated") or {}).get("exitCode")

    def file(self, name: str) -> bytes:
        if name not in self.files:
            problem = f"{name} could not be read from the pod; Airflow needs to get and create pods/exec for that."
            raise Failure(Kind.STORE, problem, retry=True)
        return self.files[name]


@dataclass(frozen=True)
class Assignment:
    job: Job
    profile: Profile
    subject: str  # what messages call the work
    # What cannot simply be run again if the pod's report is lost.
    fragile: frozenset[str] = frozenset()
    prepared: Prepared | None = None
    pinned: bool = False  # to the image that prepare ran
    sharing: Sharing | None = None  # in the warm mode
