"""`cosmos-k8s profile`: the dbt target that a connection gives, with its secrets masked."""

import json
from contextlib import suppress
from typing import Annotated, Any

import typer
import yaml

from cosmos_k8s.cli import read_pairs
from cosmos_k8s.profiles.build import choose_mapping
from cosmos_k8s.profiles.connection import parse_connection
from cosmos_k8s.profiles.mapping import build_target
from cosmos_k8s.profiles.profile import Packer, is_secret


def profile(
    connection: Annotated[str, typer.Option(metavar="URI", help="An Airflow connection, as a URI or as JSON.")],
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="One of profile_args. May be repeated.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the target as JSON.")] = False,
) -> None:
    """Show the dbt target that a connection gives, with secrets masked. Connects to nothing."""
    arguments: dict[str, Any] = read_pairs("--set", settings)
    parsed = parse_connection(connection)
    mapping = choose_mapping(parsed, arguments.get("type"))
    for key, value in arguments.items():
        if mapping.field_of(key) is None and not is_secret(key, ""):  # the mapping converts the keys it knows
            with suppress(ValueError):
                arguments[key] = json.loads(value)

    target = build_target(mapping, parsed, arguments)
    shown = Packer(masked=True).pack(target.values)
    typer.echo(json.dumps(shown, indent=2) if as_json else yaml.safe_dump(shown, sort_keys=False).rstrip())
    for note in (*target.notes, *(f"The pod also gets {name}={value}" for name, value in target.env.items())):
        typer.echo(note, err=True)
