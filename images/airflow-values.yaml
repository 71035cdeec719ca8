# Values for the official Airflow chart, beside helm/cosmos-k8s installed with --set pods.namespace=dbt.
airflowVersion: "3.4.1"
images:
  airflow:
    # Built from images/airflow.Containerfile.
    repository: registry.example.com/airflow-dbt
    tag: "1"

config:
  cosmos_k8s:
    namespace: dbt
    service_account_name: dbt
    sizes: '{"large": {"container_resources": {"requests": {"cpu": 1, "memory": "4Gi"}, "limits": {"memory": "4Gi"} } } }'

# LocalExecutor forks each task from the scheduler, so what that has imported no task imports again.
scheduler:
  args: [python, -c, "import cosmos_k8s.airflow.dag; from airflow.__main__ import main; main()", scheduler]
