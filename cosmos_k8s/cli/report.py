"""`cosmos-k8s report`: one DAG run as an HTML page."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from cosmos_k8s.airflow.compat.context import enter_airflow
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.report.page import render_page


def report(
    dag_id: Annotated[str, typer.Argument(help="The DAG.")],
    run_id: Annotated[str | None, typer.Argument(help="Its run. Default: the latest that has started.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
) -> None:
    """Write a DAG run's report. Run it where Airflow's database can be reached, as in the scheduler's pod."""
    enter_airflow()
    with redirect_stdout(sys.stderr):  # Airflow logs to standard output
        from cosmos_k8s.airflow.ui.records import read_run

        page = render_page(read_run(dag_id, run_id)).encode()
    if output is None:
        sys.stdout.buffer.write(page)
        return
    try:
        output.write_bytes(page)
    except OSError as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}. Choose another file with --output.") from None
