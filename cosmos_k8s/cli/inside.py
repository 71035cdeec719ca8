"""For the commands that run inside an Airflow deployment."""

import os


def enter_airflow() -> None:
    """Call before Airflow is imported: it then reads connections from its database, and keeps quiet."""
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"
    os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "CRITICAL"
