"""One job in a folder that is laid out as a pod's volumes are. Its journal is read where it lies.

The runner holds its claims and logs to a file, so that it can outlive a worker that is killed.
"""

import logging
import os
import shutil
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from cosmos_k8s.backends.bundle import request_files, runtime_archive
from cosmos_k8s.backends.local.launchers import Launcher
from cosmos_k8s.execution.backend import Exports, Handle, JobEnd
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.results import Report, read_report
from cosmos_k8s.execution.spec import TaskSpec
from cosmos_k8s.protocol import layout
from cosmos_k8s.protocol.claims import is_locked

log = logging.getLogger(__name__)

_GRACE_SECONDS = 30


class LocalJob:
    """`claims` is the file that shows them. `lock` holds it, and is None for a job that is adopted."""

    def __init__(
        self,
        folder: Path,
        spec: TaskSpec,
        launcher: Launcher,
        check: Callable[[], None],
        parse_cache: Path | None,
        claims: Path,
        lock: BinaryIO | None = None,
    ) -> None:
        self.handle = Handle(str(folder))
        self._folder, self._spec, self._launcher, self._check = folder, spec, launcher, check
        self._parse_cache, self._claims, self._lock = parse_cache, claims, lock
        self._process: subprocess.Popen[bytes] | None = None
        self._last_lines = deque[str](maxlen=10)
        self._report = Report()

    def start(self) -> None:
        assert self._lock
        self._fill()
        with self._lock, (self._folder / "log").open("wb") as output:
            options: Any = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "start_new_session": True}
            try:
                self._process = subprocess.Popen(
                    **self._launcher.start(self._folder), **options, pass_fds=[self._lock.fileno()]
                )
            except OSError as error:
                problem = f"{error.filename} cannot be started; install it: {error}"
                raise Failure(Kind.IMAGE, problem, retry=False) from None
        (self._folder / "pid").write_text(str(self._process.pid))

    def follow(self) -> JobEnd:
        with (self._folder / "log").open("a+b") as reader:
            reader.seek(0)
            pending, ended = b"", False
            while not ended:
                self._check()
                ended = not self._is_running()
                *whole, pending = (pending + reader.read() + (b"\n" if ended else b"")).split(b"\n")
                for line in (text.decode(errors="replace") for text in whole if text):
                    if not line.endswith(layout.LAST_LINE):
                        log.info("%s", line)
                        self._last_lines.append(line)
                time.sleep(0 if ended else 0.05)
        return self._end()

    def stop(self) -> JobEnd:
        if self._lock:
            self._lock.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        self._signal(os.kill, signal.SIGTERM)
        while self._is_running() and time.monotonic() < deadline:
            time.sleep(0.05)
        return self._end()

    def release(self, *, green: bool) -> Exports:
        files = {name: self._at(f"{layout.WORK_DIR}/{name}").read_bytes() for name in self._report.exported if green}
        if green and self._parse_cache and (files or not self._parse_cache.exists()):
            with suppress(FileNotFoundError):
                draft = self._parse_cache.with_name(self._folder.name)
                Path(shutil.copyfile(self._at(layout.PARSE_CACHE), draft)).replace(self._parse_cache)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._claims.unlink(missing_ok=True)
        return Exports(files)

    def _at(self, place: str) -> Path:
        """Take a path in a pod."""
        return self._folder / Path(place).relative_to(layout.ROOT)

    def _fill(self) -> None:
        request, launcher = self._spec.request, self._launcher
        executable = request.invocation.dbt_executable and str(launcher.dbt)
        request = replace(request, invocation=replace(request.invocation, dbt_executable=executable))
        files = request_files(request, self._spec.profile)
        key_files = layout.PROFILE_DIR.replace(layout.ROOT, launcher.root(self._folder), 1)
        files["profiles.yml"] = files["profiles.yml"].replace(layout.PROFILE_DIR.encode(), key_files.encode())
        places = {f"{layout.SECRET_DIR}/{name}": content for name, content in files.items()}
        places |= {f"{layout.PAYLOAD_DIR}/runtime": runtime_archive().encode(), layout.START_BY_FILE: b"inf"}
        places[layout.CACHE_TAKEN] = b""  # its files outlive the runner, which need not wait for a reader
        if self._parse_cache:
            with suppress(FileNotFoundError):
                places[layout.PARSE_CACHE] = self._parse_cache.read_bytes()
        self._at(layout.PRIVATE_DIR).mkdir()
        for place, content in places.items():
            self._at(place).parent.mkdir(parents=True, exist_ok=True)
            self._at(place).write_bytes(content)

    def _is_running(self) -> bool:
        if self._process:
            return self._process.poll() is None
        return is_locked(str(self._claims)) or is_locked(str(self._at(layout.JOURNAL)))

    def _signal(self, send: Callable[[int, int], None], number: int) -> None:
        if self._process or self._is_running():  # or else its id may have passed to another process
            with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                send(int((self._folder / "pid").read_text()), number)

    def _end(self) -> JobEnd:
        self._signal(os.killpg, signal.SIGKILL)  # whatever it started
        if self._process:
            self._process.wait()
        if not self._read().end:
            with suppress(FileNotFoundError):  # with no docker, nothing was started
                self._launcher.ensure_ended(self._folder)
            self._read()
        failure = None
        if not self._report.started:
            problem = "The runner did not start; check the image or dbt's Python."
            failure = Failure(Kind.IMAGE, "\n".join([problem, *self._last_lines]), retry=True)
        elif not self._report.undisturbed:
            failure = Failure(Kind.STOPPED, "dbt was stopped, or killed for want of memory.", retry=True)
        return JobEnd(self._report, failure)

    def _read(self) -> Report:
        with suppress(FileNotFoundError):
            self._report = read_report(self._at(layout.JOURNAL).read_bytes())
        return self._report
