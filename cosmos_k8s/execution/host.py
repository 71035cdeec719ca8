"""What a running task gets from Airflow. This one keeps its state in memory, for work that is never retried."""

from cosmos_k8s.execution.retry import RetryState


class Host:
    resuming = False  # after a deferral

    def __init__(self, state: RetryState | None = None) -> None:
        self.state = state or RetryState()

    def load(self) -> RetryState:
        return self.state

    def save(self, state: RetryState) -> None:
        """Raise Failure unless the next try is sure to find it."""
        self.state = state

    def check(self) -> None:
        """Raise Failure if the task has been told to stop. Every wait calls this."""
