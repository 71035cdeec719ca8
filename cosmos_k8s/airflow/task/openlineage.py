"""A task's lineage as the OpenLineage provider takes it. Only that provider's listener leads here."""

from airflow.providers.openlineage.extractors import OperatorLineage
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import data_quality_assertions_dataset as quality
from openlineage.client.facet_v2 import output_statistics_output_dataset as statistics

from cosmos_k8s.execution.results import Report
from cosmos_k8s.report.lineage import lineage_of


def operator_lineage(report: Report) -> OperatorLineage:
    lineage, inputs, outputs = lineage_of(report), [], []
    for table, checks in lineage.inputs.items():
        assertions = [
            quality.Assertion(assertion=each.name, success=each.passed, column=each.column) for each in checks
        ]
        facets = {"dataQualityAssertions": quality.DataQualityAssertionsDatasetFacet(assertions)} if checks else {}
        inputs.append(InputDataset(lineage.namespace, table, inputFacets=facets))
    for table, rows in lineage.outputs.items():
        facets = {} if rows is None else {"outputStatistics": statistics.OutputStatisticsOutputDatasetFacet(rows)}
        outputs.append(OutputDataset(lineage.namespace, table, outputFacets=facets))
    return OperatorLineage(inputs=inputs, outputs=outputs)
