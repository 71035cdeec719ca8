"""Builds a dbt project's image from images/Containerfile, and reads out the manifest that was parsed inside it."""

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from cosmos_k8s.backends.local.environments import DBT_VERSION, adapter_package
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.image.builder import Builder
from cosmos_k8s.image.programs import shipped
from cosmos_k8s.image.project import stage


@dataclass(frozen=True)
class Recipe:
    project: Path
    tag: str
    base: str | None = None
    dbt_version: str = DBT_VERSION
    # The first is the one that the project is parsed with.
    adapters: tuple[str, ...] = ("postgres",)
    pip: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    target: str = "prod"
    target_values: Mapping[str, Any] = field(default_factory=dict)
    variables: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    platform: str | None = None
    network: str | None = None
    cache: bool = True

    def requirements(self) -> str:
        if not re.fullmatch(r"1\.\d+(\.\d+)?", self.dbt_version):
            raise ConfigError(f"{self.dbt_version!r} is not a version of dbt-core. Write it as 1.11 or 1.11.2.")
        for adapter in self.adapters:
            if not re.fullmatch(r"[a-z][a-z0-9_]*", adapter):
                raise ConfigError(f"{adapter!r} is not an adapter's type, such as postgres. Pin versions with --pip.")
        adapters = map(adapter_package, self.adapters)
        return " ".join([f"dbt-core=={self.dbt_version}.*", *adapters, *("".join(one.split()) for one in self.pip)])


def build_image(builder: Builder, recipe: Recipe) -> str:
    """Build the image, and return the text of its manifest."""
    arguments = {"REQUIREMENTS": recipe.requirements()} | ({"BASE": recipe.base} if recipe.base else {})
    options = [f"--platform={recipe.platform}"] if recipe.platform else []
    options += [f"--network={recipe.network}"] if recipe.network else []
    options += [] if recipe.cache else ["--no-cache"]
    with TemporaryDirectory() as scratch:
        context = Path(scratch, "context")
        staged = stage(recipe.project, context / "dbt", recipe.env, recipe.variables, recipe.include)
        arguments |= {"PROJECT": f"/dbt/{staged.project.as_posix()}", "GIT": "yes" if staged.needs_git else "no"}
        settings = {
            "project": arguments["PROJECT"],
            "has_packages": staged.has_packages,
            "adapter": recipe.adapters[0],
            "target": recipe.target,
            "target_values": recipe.target_values,
            "vars": yaml.safe_dump(dict(recipe.variables)),
            "env": recipe.env,
            # Builders ignore secrets when they look for a cached layer, and what the step removes depends on the names.
            "secret_names": sorted(recipe.secrets),
        }
        (context / "settings.json").write_text(json.dumps(settings))
        shutil.copy(shipped("images") / "install_project.py", context)
        if recipe.secrets:
            # Beside the context and not in it, in a folder that only this user can enter.
            Path(scratch, "secrets").write_text(json.dumps(recipe.secrets))
            options.append(f"--secret=id=environment,src={scratch}/secrets")
        builder.build(shipped("images") / "Containerfile", context, recipe.tag, arguments, *options)
    return builder.read(recipe.tag, "/dbt/.manifest.json")
