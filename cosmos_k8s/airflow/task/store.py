"""The artifact store: whole files in a folder or an object store, within a time limit."""

import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from airflow.sdk import ObjectStoragePath

from cosmos_k8s.airflow.defaults import default
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.settings.config import ExecutionConfig

T = TypeVar("T")

# An upload to these shows whole or not at all. Elsewhere a file is written beside its place and renamed.
_WHOLE_UPLOADS = frozenset({"s3", "s3a", "s3n", "gs", "gcs", "abfs", "abfss"})
# A store that is down holds up every task for this long. Larger transfers get a second more for each megabyte.
_SECONDS = 20
_READ_SECONDS = 180


class Store:
    """Every error is a Failure of the kind STORE."""

    def __init__(self, url: str, conn_id: str | None) -> None:
        self.url = url
        self._conn_id = conn_id

    def read(self, names: Sequence[str], seconds: float = _READ_SECONDS) -> list[bytes | None]:
        """A file that is not there reads as None."""

        def read(files: Any, root: str) -> list[bytes | None]:
            paths = [f"{root}/{name}" for name in names]
            found = files.cat_ranges(paths, None, None, on_error="return") if paths else []
            for each in found:
                if isinstance(each, Exception) and not isinstance(each, FileNotFoundError):
                    raise each
            return [None if isinstance(each, Exception) else each for each in found]

        return self._use("read", read, seconds)

    def names(self, folder: str) -> list[str]:
        """The last part of the name of each file and folder in it."""

        def names(files: Any, root: str) -> list[str]:
            files.invalidate_cache()
            try:
                return [path.rstrip("/").rpartition("/")[2] for path in files.ls(f"{root}/{folder}", detail=False)]
            except FileNotFoundError:
                return []

        return self._use("read", names, _SECONDS)

    def write(self, contents: Mapping[str, bytes]) -> None:
        """In order, stopping at the first that fails."""

        def write(files: Any, root: str) -> None:
            for name, content in contents.items():
                path = f"{root}/{name}"
                if self.url.partition("://")[0] in _WHOLE_UPLOADS:
                    files.pipe_file(path, content)
                else:
                    folder = path.rpartition("/")[0]
                    files.makedirs(folder, exist_ok=True)
                    files.pipe_file(draft := f"{folder}/.{uuid.uuid4().hex}", content)
                    files.mv(draft, path)

        self._use("written", write, _SECONDS + sum(map(len, contents.values())) / 1e6)

    def _use(self, done: str, work: Callable[[Any, str], T], seconds: float) -> T:
        result: Future[T] = Future()

        def run(files: Any, root: str) -> None:
            try:
                result.set_result(work(files, root))
            except Exception as error:
                result.set_exception(error)

        try:
            root = ObjectStoragePath(self.url, conn_id=self._conn_id) if self._conn_id else ObjectStoragePath(self.url)
            # The connection is read here, since only this thread may talk to Airflow.
            threading.Thread(target=run, args=(root.fs, root.path.rstrip("/")), daemon=True).start()
            return result.result(seconds)
        except Exception as error:  # each store's client has exceptions of its own
            cause = str(error) or f"no answer in {seconds:.0f} s"
            problem = f"The artifact store {self.url} could not be {done}; check it, its connection and its provider"
            raise Failure(Kind.STORE, f"{problem}: {cause}", retry=True) from None


def store_of(execution: ExecutionConfig) -> Store | None:
    if execution.artifact_store:
        return Store(execution.artifact_store, execution.artifact_store_conn_id)
    url = default("artifact_store")
    return Store(url, execution.artifact_store_conn_id or default("artifact_store_conn_id")) if url else None
