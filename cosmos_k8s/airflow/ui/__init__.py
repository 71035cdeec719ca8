"""The report in Airflow's UI."""
