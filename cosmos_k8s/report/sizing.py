"""Proposes a model's resources, where what it used is far from what it requested."""

import math
from dataclasses import dataclass

import yaml

from cosmos_k8s.execution.failure import Kind
from cosmos_k8s.report.timeline import TaskRecord, Usage

MEBIBYTE = 2**20
_HEADROOM = 1.3
# A request is too large only at twice the need, and if lowering it frees at least this much.
_WORTH_FREEING = {"memory": 512 * MEBIBYTE, "cpu": 0.5}
_STEPS = {"memory": 64 * MEBIBYTE, "cpu": 0.05}
# In a shorter job, most of the CPU time is dbt's start.
_CPU_SECONDS = 30


@dataclass(frozen=True)
class Advice:
    task: TaskRecord
    reasons: list[str]
    setting: str  # YAML for the node's `config`


def advise(task: TaskRecord) -> Advice | None:
    usage = task.usage
    if usage is None or usage.shared or not task.is_node:
        return None
    resources: dict[str, dict[str, str]] = {}
    reasons = []

    def propose(name: str, amount: float, reason: str) -> None:
        amount = math.ceil(round(amount / _STEPS[name], 6)) * _STEPS[name]
        reasons.append(reason)
        resources.setdefault("requests", {})[name] = quantity(name, amount)
        if amount > usage.limits.get(name, math.inf):  # Kubernetes refuses a request above its limit
            resources.setdefault("limits", {})[name] = quantity(name, amount)

    if task.failure and task.failure["kind"] == Kind.OUT_OF_MEMORY and (limit := usage.limits.get("memory")):
        propose("memory", 2 * limit, f"ran out of memory at {quantity('memory', limit)}")
    elif not task.failure:  # a job that failed may not have reached its peak
        for name, used in _measured(usage).items():
            asked, needed = usage.requests.get(name), max(used * _HEADROOM, 2 * _STEPS[name])
            if asked and (used > asked * 1.1 or (asked > 2 * needed and asked - needed >= _WORTH_FREEING[name])):
                words = f"used {quantity(name, used)} of {name.replace('cpu', 'CPU')}"
                propose(name, needed, f"{words} and requested {quantity(name, asked)}")
    setting = {"meta": {"cosmos": {"operator_kwargs": {"container_resources": resources}}}}
    return Advice(task, reasons, yaml.safe_dump(setting, default_flow_style=None)) if reasons else None


def quantity(name: str, amount: float) -> str:
    return f"{amount / MEBIBYTE:.0f}Mi" if name == "memory" else f"{amount * 1000:.0f}m"


def _measured(usage: Usage) -> dict[str, float]:
    used = {"memory": usage.memory, "cpu": usage.cpu if usage.seconds >= _CPU_SECONDS else None}
    return {name: amount for name, amount in used.items() if amount is not None}
