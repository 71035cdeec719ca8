"""Cheap images: a project as one thin layer on a base that is already on the node.

An OCI archive may leave out the blobs that containerd has, so an image costs one `dbt parse` and a small import.
`cosmos-k8s image` itself is tested in test_image.py.
"""

import hashlib
import io
import json
import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from cosmos_k8s.backends.local.cache import cache_dir
from cosmos_k8s.backends.local.environments import DBT_VERSION
from cosmos_k8s.image.programs import run, shipped
from cosmos_k8s.sandbox.system import locked
from e2e.harness.dbt import DBT, LEFTOVERS, dbt

WORKDIR = "/dbt/project"
DEFAULT_PROJECT = "{name: shop, profile: shop}"
PARSE_TARGET = {
    "type": "postgres",
    "host": "unused",
    "port": 5432,
    "user": "unused",
    "password": "unused",
    "dbname": "warehouse",
    "schema": "analytics",
}
OCI = "application/vnd.oci.image"


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def tar(entries):
    """The same bytes for the same entries. None is a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in sorted(entries.items()):
            info = tarfile.TarInfo(name)
            info.type, info.mode = tarfile.DIRTYPE if content is None else tarfile.REGTYPE, 0o755
            info.size = len(content or b"")
            archive.addfile(info, io.BytesIO(content or b""))
    return buffer.getvalue()


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def read_tree(folder):
    """Map each file below the folder to its bytes, following links as `dbt deps` makes them."""
    with TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(folder, Path(scratch, "copy")))
        return {str(path.relative_to(copy)): path.read_bytes() for path in copy.rglob("*") if path.is_file()}


@dataclass(frozen=True)
class Image:
    tag: str
    manifest: Path
    project: Path  # A copy on this machine, with its packages installed.


class Images:
    def __init__(self, cluster, dbt_version=DBT_VERSION):
        """Build the base and put it on the node. This downloads, so it comes before the network is joined."""
        self.cluster = cluster
        containerfile = shipped("images") / "Containerfile"
        requirements = f"dbt-core=={dbt_version}.* dbt-postgres dbt-duckdb"
        self.base = f"localhost/e2e-base:{digest(containerfile.read_bytes() + requirements.encode())[-12:]}"
        engine = cluster.engine
        arguments = {"REQUIREMENTS": requirements} | ({"BASE": engine.base_image} if engine.base_image else {})
        with locked("e2e-base"), TemporaryDirectory() as empty:
            if not (self._listed(self.base) and engine.builder.has(self.base)):
                engine.builder.build(containerfile, Path(empty), self.base, arguments, "--target=dbt")
                if dbt_version == DBT_VERSION:  # left in the cache for test_image.py, which cannot download git
                    git = arguments | {"GIT": "yes"}
                    engine.builder.build(containerfile, Path(empty), "localhost/e2e-git:1", git, "--target=tools")
                cluster.load(self.base)
        self._manifest = self._blob(self._listed(self.base)[2])
        while "manifests" in self._manifest:
            self._manifest = self._blob(self._manifest["manifests"][0]["digest"])
        self._config = self._blob(self._manifest["config"]["digest"])

    def build(self, project, tag, *options, env=None):
        """Run `cosmos-k8s image` as a user does, with the arguments whose layers are already built."""
        engine = self.cluster.engine
        usual = ["--builder", engine.builder.program, "--adapter=postgres", "--adapter=duckdb"]
        usual += ["--base", engine.base_image] if engine.base_image else []
        command = [sys.executable, "-m", "cosmos_k8s.cli", "image", project, "--tag", tag, *usual, *options]
        return run(*command, env={**engine.builder.env, **(env or {})})

    def _ctr(self, *arguments):
        return self.cluster.on_node("ctr", "--namespace=k8s.io", *arguments)

    def _listed(self, tag):
        rows = self._ctr("images", "list", f"name=={tag}").splitlines()[1:]
        return rows[0].split() if rows else None

    def _blob(self, name):
        return json.loads(self._ctr("content", "get", name))

    def __call__(self, project, changes=None, *, files=None, config=None, tag=None, registry=None, **parse):
        """Return an image of a project: a folder, or a dict of files.

        `changes` adds or replaces project files; None removes one. `files` go only into the image, by absolute path
        or relative to the project. `config` overrides the image's User, Entrypoint and so on; its Env is added.
        `tag` names it, moving that tag if it exists. With a `registry` it goes there and not onto the node.
        `parse` takes vars, env, target and target_name.
        """
        folder = self._parsed(project, changes or {}, **parse)
        content = {Path(WORKDIR, name): data for name, data in read_tree(folder / "project").items()}
        content |= {Path(WORKDIR, name): as_bytes(data) for name, data in (files or {}).items()}
        entries = {str(parent)[1:]: None for path in content for parent in path.parents[:-1]}
        layer = tar(entries | {str(path)[1:]: data for path, data in content.items()})
        tag = self._load(layer, config or {}, tag, registry)
        return Image(tag, folder / "target/manifest.json", folder / "project")

    def _parsed(self, project, changes, vars=None, env=None, target=PARSE_TARGET, target_name="prod"):
        if isinstance(project, dict):
            sources = {"dbt_project.yml": DEFAULT_PROJECT, **project}
        else:
            with TemporaryDirectory() as scratch:
                sources = read_tree(shutil.copytree(project, Path(scratch, "copy"), ignore=LEFTOVERS))
        sources = {name: as_bytes(data) for name, data in (sources | changes).items() if data is not None}
        installed = [path.name for path in DBT.parents[1].glob("lib/*/site-packages/dbt_*.dist-info")]
        key = digest(tar(sources) + repr((vars, env, target, target_name, sorted(installed))).encode())[-16:]
        folder = cache_dir("e2e-projects") / key
        with locked(f"e2e-project-{key}"):
            if not (folder / "done").exists():
                shutil.rmtree(folder, ignore_errors=True)
                for name, data in sources.items():
                    (folder / "project" / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / "project" / name).write_bytes(data)
                has_packages = {"packages.yml", "dependencies.yml"} & sources.keys()
                for command in ("deps", "parse") if has_packages else ("parse",):
                    arguments = (command, "--vars", yaml.safe_dump(vars or {}))
                    dbt(folder / "project", target, *arguments, target_name=target_name, env=env)
                (folder / "done").touch()
        return folder

    def _load(self, layer, overrides, tag, registry):
        blobs = {}

        def add(kind, data):
            data = data if isinstance(data, bytes) else json.dumps(data).encode()
            blobs["blobs/" + digest(data).replace(":", "/")] = data
            return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

        base = self._config["config"]
        settings = base | {"User": "10001:0", "WorkingDir": WORKDIR} | overrides
        variables = dict(entry.split("=", 1) for entry in base["Env"] + overrides.get("Env", []))
        settings["Env"] = [f"{name}={value}" for name, value in variables.items()]
        rootfs = {"type": "layers", "diff_ids": [*self._config["rootfs"]["diff_ids"], digest(layer)]}
        config = {"architecture": self._config["architecture"], "os": "linux", "config": settings, "rootfs": rootfs}
        layers = [*self._manifest["layers"], add("layer.v1.tar", layer)]
        manifest = {"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json", "layers": layers}
        entry = add("manifest.v1+json", manifest | {"config": add("config.v1+json", config)})
        tag = tag or f"localhost/e2e:{entry['digest'][-16:]}"
        if registry:
            registry.push(tar(blobs | {tag.rpartition(":")[2]: blobs["blobs/" + entry["digest"].replace(":", "/")]}))
            return tag
        index = {"schemaVersion": 2, "manifests": [entry | {"annotations": {"io.containerd.image.name": tag}}]}
        layout = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}', "index.json": json.dumps(index).encode()}
        with TemporaryDirectory() as folder:
            archive = Path(folder, "image.tar")
            archive.write_bytes(tar(blobs | layout))
            self.cluster.load_archive(archive)
        return tag
