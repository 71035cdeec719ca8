"""Which tables a task read, wrote and tested, under OpenLineage's names."""

from dataclasses import dataclass, field

from cosmos_k8s.execution.results import Report
from cosmos_k8s.report.assets import is_table, namespace_of


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    column: str | None


@dataclass
class Lineage:
    namespace: str
    inputs: dict[str, list[Check]] = field(default_factory=dict)
    outputs: dict[str, int | None] = field(default_factory=dict)  # with the rows written


def lineage_of(report: Report) -> Lineage:
    lineage = Lineage(namespace_of(report.target) or report.target.get("type", "dbt"))
    for uid, details in report.details.items():
        result, reads = report.results[uid], details["reads"]
        if result.status == "skipped" or result.kind == "unit_test":  # a unit test reads only its fixtures
            continue
        for table in reads.values():
            lineage.inputs.setdefault(table, [])
        if is_table(uid) and result.good:
            lineage.outputs[details["table"]] = result.rows_affected
        elif result.kind == "source":
            lineage.inputs.setdefault(details["table"], []).append(Check("freshness", result.status == "pass", None))
        elif result.kind == "test":
            tested = [reads[details["about"]]] if details["about"] in reads else reads.values()
            for table in tested:
                lineage.inputs[table].append(Check(details["test"], result.status == "pass", details["column"]))
    return lineage
