"""Reads a manifest from wherever Airflow can reach: a local file or an object store."""

from functools import lru_cache
from pathlib import Path

from airflow.sdk import ObjectStoragePath

from cosmos_k8s.errors import ConfigError, ManifestError
from cosmos_k8s.graph.manifest import check_size, decode_manifest, load_manifest
from cosmos_k8s.graph.nodes import Graph
from cosmos_k8s.settings.config import ProjectConfig


def read_manifest(path: str | None, conn_id: str | None = None) -> Graph:
    """Return the graph of the manifest at a local path or at a URL such as `s3://bucket/manifest.json`."""
    if path is None:
        raise ConfigError("ProjectConfig needs manifest_path, as `cosmos-k8s image` writes it, or dbt_project_path.")
    if "://" in path:
        return decode_manifest(_download(path, conn_id), path)
    if conn_id:
        raise ConfigError(f"manifest_conn_id is for a URL such as s3://bucket/manifest.json, but {path} is local.")
    try:
        status = Path(path).stat()
    except OSError:
        return load_manifest(path)  # which says what is wrong
    return _read_local(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def place_manifest(project: ProjectConfig, file: Path) -> None:
    """Make the project's manifest, if it has one, readable at another path."""
    if project.manifest_path and "://" in project.manifest_path:
        file.write_bytes(_download(project.manifest_path, project.manifest_conn_id))
    elif project.manifest_path:
        file.symlink_to(Path(project.manifest_path).resolve())


@lru_cache(maxsize=1)
def _read_local(path: str, version: tuple[int, ...]) -> Graph:
    """Cached, so that the groups and DAGs of one file decode their manifest once."""
    return load_manifest(path)


def _download(url: str, conn_id: str | None) -> bytes:
    try:
        location = ObjectStoragePath(url, conn_id=conn_id) if conn_id else ObjectStoragePath(url)
        check_size(location.size(), url)
        return bytes(location.read_bytes())
    except ManifestError:
        raise
    except FileNotFoundError:
        raise ManifestError(f"The manifest {url} does not exist. Upload it, or correct manifest_path.") from None
    except Exception as error:  # each store's client has exceptions of its own
        raise ManifestError(
            f"The manifest {url} cannot be read: {error}. Check manifest_conn_id, and that the Airflow provider "
            "for this store is installed."
        ) from error
