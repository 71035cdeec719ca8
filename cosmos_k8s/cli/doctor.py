"""`cosmos-k8s doctor`: what would stop a run on this cluster, and the fix."""

from textwrap import indent
from typing import Annotated

import typer

from cosmos_k8s.airflow.compat.context import enter_airflow


def doctor(
    dags: Annotated[str | None, typer.Argument(help="A DAG file or folder. Default: Airflow's DAGs folder.")] = None,
    dag: Annotated[str | None, typer.Option(metavar="DAG_ID", help="Check only this DAG.")] = None,
) -> None:
    """Check rights, the cluster, and each DAG's image and warehouse login. Run it where Airflow runs tasks."""
    enter_airflow()
    from cosmos_k8s.airflow.doctor import examine  # Airflow takes seconds to import

    failed = 0
    for finding in examine(dags, dag):
        mark, colour = ("FAIL", "red") if finding.blocks else ("warn", "yellow")
        typer.secho(f"{mark if finding.problem else 'ok':5}", fg=colour if finding.problem else "green", nl=False)
        typer.echo(finding.subject)
        if finding.problem:
            typer.echo(indent(finding.problem, " " * 7))
            failed += finding.blocks
    typer.echo(f"{failed} failed. Checks that depend on them were not made." if failed else "No check failed.")
    raise typer.Exit(1 if failed else 0)
