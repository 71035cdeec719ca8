"""Finds the files that dbt reads of a project: those that go into its image, and those that can change its graph.

Only what dbt reads is taken, so a key file or a dump that happens to lie in the project's folder stays out.
"""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import yaml
from jinja2.sandbox import SandboxedEnvironment

from cosmos_k8s.errors import ConfigError

PACKAGE_FILES = ("packages.yml", "dependencies.yml")
TOP_FILES = ("dbt_project.yml", *PACKAGE_FILES, "package-lock.yml", "selectors.yml", "vars.yml", "catalogs.yml")
DEFAULT_PATHS = {
    "model-paths": ["models"],
    "seed-paths": ["seeds"],
    "test-paths": ["tests"],
    "macro-paths": ["macros"],
    "snapshot-paths": ["snapshots"],
    "analysis-paths": ["analyses"],
    "function-paths": ["functions"],
    "docs-paths": [],
    "asset-paths": [],
}
OLD_NAMES = {"model-paths": "source-paths", "seed-paths": "data-paths"}
NEVER = (".env", ".env.*", "*.env", ".envrc", ".git", ".user.yml", ".venv", "__pycache__")


@dataclass(frozen=True)
class Context:
    # The project's folder, relative to the top of the copy.
    project: Path
    has_packages: bool
    needs_git: bool


def _read(file: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(file.read_bytes()) if file.is_file() else None
    except yaml.YAMLError as error:
        raise ConfigError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(content or {}, dict):
        raise ConfigError(f"{file} must hold keys and values.")
    return content or {}


def _describes_models(file: Path) -> bool:
    """A model called profiles may have a file of that name too."""
    return b"models:" in (content := file.read_bytes()) and b"outputs" not in content


def _look_up(values: Mapping[str, Any], name: str, default: Any = None) -> Any:
    return values[name] if default is None else values.get(name, default)


class _Reader:
    def __init__(self, project: Path, env: Mapping[str, str], variables: Mapping[str, Any]) -> None:
        self.project, self.for_image = project, True
        self.jinja = SandboxedEnvironment(undefined=jinja2.StrictUndefined)
        self.jinja.globals.update(env_var=partial(_look_up, env), var=partial(_look_up, variables))
        self.seen: set[Path] = set()
        self.packages: list[dict[str, Any]] = []
        self.generated: set[Path] = set()
        self.installed: set[Path] = set()

    def locate(self, text: object, folder: Path, where: str) -> Path:
        try:
            path = self.jinja.from_string(str(text)).render()
        except (jinja2.TemplateError, KeyError) as error:
            raise ConfigError(
                f"Cannot work out {text!r} in {where}: {error}. Use --env or --vars to give it."
            ) from None
        if self.for_image and Path(path).is_absolute():
            raise ConfigError(f"{path} in {where} is absolute, and will not exist in the image. Make it relative.")
        return Path(os.path.normpath(folder / path))

    def sources(self, folder: Path) -> Iterator[Path]:
        """Yield the files and folders that dbt reads of this project, and of its local packages."""
        if folder in self.seen:
            return
        self.seen.add(folder)
        file = folder / "dbt_project.yml"
        if not file.is_file():
            raise ConfigError(f"{folder} has no dbt_project.yml. Name the folder of a dbt project or package.")
        settings = _read(file)
        yield from (folder / name for name in (*TOP_FILES, ".dbtignore"))
        for key, default in DEFAULT_PATHS.items():
            paths = settings.get(key, settings.get(OLD_NAMES.get(key, key), default)) or []
            if not isinstance(paths, list):
                raise ConfigError(f"{key} in {file} must be a list, such as [{paths}].")
            yield from (self.locate(path, folder, str(file)) for path in paths)

        packages = [entry for name in PACKAGE_FILES for entry in _read(folder / name).get("packages") or ()]
        if not all(isinstance(entry, dict) for entry in packages):
            raise ConfigError(f"Each package of {folder} must be an entry such as `- local: ../dates`.")
        self.packages += packages
        installed = Path(os.path.normpath(folder / str(settings.get("packages-install-path", "dbt_packages"))))
        self.generated |= {folder / "target", folder / "logs"}
        if packages:
            self.generated.add(installed)
            self.installed.add(installed)
        else:  # packages that were copied in, not declared
            yield installed
        for entry in packages:
            if "local" in entry:
                # dbt looks for every local package from the root project, even one that a package names.
                yield from self.sources(self.locate(entry["local"], self.project, f"the packages of {folder}"))

    def files(self, source: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
        real = source.resolve()
        if source in self.generated or any(
            fnmatch(name, never) for name in (source.name, real.name) for never in NEVER
        ):
            return
        if real.is_file():
            if not ({source.name, real.name} & {"profiles.yml", "profiles.yaml"}) or _describes_models(real):
                yield source
        elif real.is_dir() and real not in above:
            for entry in source.iterdir():
                yield from self.files(entry, (*above, real))


def project_files(project: Path, env: Mapping[str, str], variables: Mapping[str, Any]) -> list[Path]:
    """With those of the packages that are installed."""
    reader = _Reader(project := project.resolve(), env, variables)
    reader.for_image = False
    sources = set(reader.sources(project))
    reader.generated -= reader.installed
    return sorted({file for source in sources | reader.installed for file in reader.files(source)})


def stage(
    project: Path, destination: Path, env: Mapping[str, str], variables: Mapping[str, Any], include: Sequence[str] = ()
) -> Context:
    """Copy the project, with whatever it reads outside its folder in the same place relative to it."""
    project = project.resolve()
    reader = _Reader(project, env, variables)
    sources = set(reader.sources(project))
    for text in include:
        if not any(reader.files(extra := reader.locate(text, project, "--include"))):
            raise ConfigError(f"--include {text} gives no file that may go in an image; give a path from {project}.")
        sources.add(extra)
    top = Path(os.path.commonpath([project.parent, *sources]))
    for file in (file for source in sources for file in reader.files(source)):
        copy = destination / file.relative_to(top)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    # A hub package may itself depend on one in git.
    remote = any("local" not in entry for entry in reader.packages)
    return Context(project.relative_to(top), bool(reader.packages), remote)
