"""What crosses between Airflow and the runner. It may import only the standard library, and must run on Python 3.10."""
