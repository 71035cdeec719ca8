"""The places where a job can run: a pod of its own, a warm pod, or this machine."""
