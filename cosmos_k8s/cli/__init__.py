"""The `cosmos-k8s` command. Only the module of the command asked for is imported, so each one starts fast."""

import sys
from importlib import import_module

import typer

from cosmos_k8s.errors import ConfigError, CosmosK8sError

# Each is a function of that name, in the module of that name.
COMMANDS = ("demo", "doctor", "image", "plan", "profile", "report")


def build_app(arguments: list[str]) -> typer.Typer:
    # Typer's own tracebacks can print local variables, and those hold passwords.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Run dbt from Airflow on Kubernetes, one task per model.")(lambda: None)
    for name in [name for name in COMMANDS if [name] == arguments[:1]] or COMMANDS:
        app.command(name)(getattr(import_module(f"{__name__}.{name}"), name))
    return app


def read_pairs(option: str, given: list[str] | None) -> dict[str, str]:
    if not all(pair.find("=") > 0 for pair in given or ()):
        raise ConfigError(f"{option} takes NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in given or ())


def main() -> None:
    try:
        build_app(sys.argv[1:])(prog_name="cosmos-k8s")
    except CosmosK8sError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
