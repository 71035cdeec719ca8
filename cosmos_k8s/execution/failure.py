"""Why a task failed, and whether trying again could help."""

from enum import StrEnum

from cosmos_k8s.errors import CosmosK8sError


class Kind(StrEnum):
    SQL_ERROR = "sql_error"
    FAILED_TEST = "failed_test"
    STALE_SOURCE = "stale_source"
    WAREHOUSE = "warehouse"
    PROJECT = "project"
    MISMATCH = "mismatch"
    OUT_OF_MEMORY = "out_of_memory"
    EVICTED = "evicted"
    STOPPED = "stopped"
    IMAGE = "image"
    UNSCHEDULABLE = "unschedulable"
    POD = "pod"
    QUOTA = "quota"
    PERMISSION = "permission"
    CLUSTER = "cluster"
    RESULT_LOST = "result_lost"
    STORE = "store"


class Failure(CosmosK8sError):
    """The message's first line gives the cause and the fix; further lines are detail."""

    def __init__(self, kind: Kind, message: str, *, retry: bool) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.retry = retry

    def adding(self, sentence: str, *, retry: bool = True) -> "Failure":
        """Return it with a further sentence in its first line."""
        first, newline, detail = self.message.partition("\n")
        return Failure(self.kind, f"{first} {sentence}{newline}{detail}", retry=self.retry and retry)


class KilledError(Failure):
    def __init__(self) -> None:
        super().__init__(Kind.STOPPED, "Airflow told the task to stop, so dbt was stopped.", retry=True)


class LostError(Failure):
    """A job's results are gone."""


class RootImageError(Failure):
    """The image names no numeric non-root user, so the pod needs one."""


class NotStartedError(Failure):
    """A warm pod never took the job, so another may."""
