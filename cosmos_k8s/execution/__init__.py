"""From a task's spec to its outcome: retries, verdicts, and the interfaces of backends and of the host."""
