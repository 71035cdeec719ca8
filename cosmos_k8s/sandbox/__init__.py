"""A throwaway kind cluster with Postgres and Airflow, for the demo and the end-to-end tests."""
