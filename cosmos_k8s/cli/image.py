"""`cosmos-k8s image`: a project's dbt image, and the manifest that matches it."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from cosmos_k8s.backends.local.environments import DBT_VERSION
from cosmos_k8s.cli import read_pairs
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.image.builder import find_builder
from cosmos_k8s.image.recipe import Recipe, build_image


def _many(name: str, metavar: str, meaning: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{meaning} May be repeated.")


def _variables(text: str) -> dict[str, Any]:
    try:
        variables = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ConfigError(f"--vars is not valid YAML: {error}") from None
    if not isinstance(variables, dict):
        raise ConfigError("--vars takes names and values, such as '{region: eu}'.")
    return variables


def _secrets(names: list[str]) -> dict[str, str]:
    if any("=" in name for name in names):
        raise ConfigError("--secret takes only a name. Put the value in the environment variable of that name.")
    if missing := [name for name in names if name not in os.environ]:
        raise ConfigError(f"--secret {missing[0]}: there is no such environment variable. Export it first.")
    return {name: os.environ[name] for name in names}


def image(
    project: Annotated[Path, typer.Argument(help="The folder that holds dbt_project.yml.")],
    tag: Annotated[str, typer.Option(help="The image's name, such as registry.example.com/shop-dbt:1.4.")],
    manifest: Annotated[
        Path | None, typer.Option(help="Where to write it. Default: PROJECT/target/manifest.json.")
    ] = None,
    target: Annotated[str, typer.Option(help="The target's name. Use the same in the DAG.")] = "prod",
    variables: Annotated[str, typer.Option("--vars", metavar="YAML", help="dbt vars. Use the same in the DAG.")] = "{}",
    adapters: Annotated[list[str] | None, _many("--adapter", "TYPE", "The dbt adapter. Default: postgres.")] = None,
    dbt_version: Annotated[str, typer.Option(help="The version of dbt-core.")] = DBT_VERSION,
    pip: Annotated[list[str] | None, _many("--pip", "REQUIREMENT", "Another Python package, or a pin.")] = None,
    include: Annotated[list[str] | None, _many("--include", "PATH", "Another file or folder, from PROJECT.")] = None,
    base: Annotated[str | None, typer.Option(help="The base image. Default: the official Python 3.12 slim.")] = None,
    env: Annotated[list[str] | None, _many("--env", "NAME=VALUE", "A variable that parsing needs.")] = None,
    values: Annotated[list[str] | None, _many("--set", "KEY=VALUE", "A key of the target, such as schema.")] = None,
    secrets: Annotated[list[str] | None, _many("--secret", "NAME", "An environment variable for `dbt deps`.")] = None,
    platform: Annotated[str | None, typer.Option(help="The cluster's platform, such as linux/amd64.")] = None,
    network: Annotated[str | None, typer.Option(help="The build's network, such as host.")] = None,
    builder: Annotated[
        str | None, typer.Option(help="docker, podman or buildah. Default: the first that works.")
    ] = None,
    cache: Annotated[bool, typer.Option(help="Reuse unchanged layers, with the packages in them.")] = True,
    push: Annotated[bool, typer.Option("--push", help="Push the image before writing the manifest.")] = False,
) -> None:
    """Build a project's dbt image and write the manifest that matches it. Needs no warehouse credentials."""
    recipe = Recipe(
        project,
        tag,
        base=base,
        dbt_version=dbt_version,
        adapters=tuple(adapters or Recipe.adapters),
        pip=tuple(pip or ()),
        include=tuple(include or ()),
        target=target,
        target_values=read_pairs("--set", values),
        variables=_variables(variables),
        env=read_pairs("--env", env),
        secrets=_secrets(secrets or []),
        platform=platform,
        network=network,
        cache=cache,
    )
    requirements = recipe.requirements()
    tool = find_builder(builder)
    typer.echo(f"Building {tag} with {tool.program}: {requirements}", err=True)
    text = build_image(tool, recipe)
    if push:
        typer.echo(f"Pushing {tag}", err=True)
        tool("push", tag)
    manifest = manifest or project / "target/manifest.json"
    # Airflow may be reading the file, so it changes in one step.
    draft = manifest.with_name(f".{manifest.name}.draft")
    try:
        manifest.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8")
        draft.replace(manifest)
    except OSError as error:
        raise ConfigError(f"Cannot write {manifest}: {error.strerror}. Choose another file with --manifest.") from None
    typer.echo(f"Image:    {tag}\nManifest: {manifest}")
