"""What differs between Airflow's releases, and the only code that uses Airflow's private parts."""
