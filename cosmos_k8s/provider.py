"""What Airflow learns of this package at start-up. Every Airflow process imports this, so it imports nothing."""

SECTION = "cosmos_k8s"
# Name: what it sets, and an example.
OPTIONS = {
    "namespace": ("The namespace of dbt's pods, unless a task or its Kubernetes connection names one.", "dbt"),
    "service_account_name": ("The service account of dbt's pods in that namespace, unless a task names one.", "dbt"),
    "sizes": (
        "Named sizes for every DAG, as JSON. ExecutionConfig.sizes adds to them.",
        '{"large": {"container_resources": {"requests": {"memory": "4Gi"}}}}',
    ),
    "artifact_store": ("Where artifacts are kept, unless a DAG's ExecutionConfig says.", "s3://bucket/dbt"),
    "artifact_store_conn_id": ("The connection to that store.", "aws_default"),
}


def get_provider_info() -> dict[str, object]:
    options = {
        name: {"description": meaning, "version_added": "0.2.0", "type": "string", "example": example, "default": ""}
        for name, (meaning, example) in OPTIONS.items()
    }
    return {
        "package-name": "cosmos-k8s",
        "name": "cosmos-k8s",
        "description": "Run dbt from Airflow on Kubernetes.",
        "config": {SECTION: {"description": "Defaults for every dbt task.", "options": options}},
    }
