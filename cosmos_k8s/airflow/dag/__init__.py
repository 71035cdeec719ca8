"""From a plan to Airflow's tasks. A process that forks tasks can import this once, to spare each task the import."""

from cosmos_k8s.airflow.dag.dags import DbtDag, DbtTaskGroup

__all__ = ["DbtDag", "DbtTaskGroup"]
