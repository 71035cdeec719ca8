"""One job in a folder that is laid out as a pod's volumes are. Its journal is read where it lies."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cosmos_k8s.backends.kubernetes.payload import private, runtime_archive
from cosmos_k8s.backends.local.launchers import Launcher
from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.execution.results import Report, read_report
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.protocol import layout
from cosmos_k8s.protocol.requests import Job

_GRACE_SECONDS = 30


class Folder:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path or Path(tempfile.mkdtemp(prefix="cosmos-k8s-"))

    def at(self, place: str) -> Path:
        """Take a path in a pod."""
        return self.path / Path(place).relative_to(layout.ROOT)

    def fill(self, launcher: Launcher, job: Job, profile: Profile, cache: Path) -> None:
        job = replace(job, dbt_executable=job.dbt_executable and str(launcher.dbt))
        files = private(profile.files, profile.secrets) | {layout.JOB_PART: job.encode()}
        key_files = layout.PROFILE_DIR.replace(layout.ROOT, launcher.root(self.path), 1)
        files["profiles.yml"] = files["profiles.yml"].replace(layout.PROFILE_DIR.encode(), key_files.encode())
        places = {f"{layout.SECRET_DIR}/{name}": content for name, content in files.items()}
        places |= {f"{layout.PAYLOAD_DIR}/runtime": runtime_archive().encode(), layout.START_BY_FILE: b"inf"}
        places[layout.CACHE_TAKEN] = b""  # its files outlive the runner, which need not wait for a reader
        with suppress(FileNotFoundError):
            places[layout.PARSE_CACHE] = cache.read_bytes()
        self.at(layout.PRIVATE_DIR).mkdir()
        for place, content in places.items():
            self.at(place).parent.mkdir(parents=True, exist_ok=True)
            self.at(place).write_bytes(content)

    def report(self) -> Report | None:
        """None if the folder has gone."""
        with suppress(FileNotFoundError):
            return read_report(self.at(layout.JOURNAL).read_bytes())
        return Report() if self.path.exists() else None

    def exports(self, report: Report) -> dict[str, bytes]:
        return {name: self.at(f"{layout.WORK_DIR}/{name}").read_bytes() for name in report.exported}

    def keep_cache(self, cache: Path) -> None:
        with suppress(FileNotFoundError):
            shutil.copyfile(self.at(layout.PARSE_CACHE), draft := cache.with_suffix(f".{self.path.name}"))
            draft.replace(cache)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def run(
    launcher: Launcher, folder: Folder, locks: Sequence[int], say: Callable[[str], None], check: Callable[[], None]
) -> str:
    """Return the end of the job's log. If `check` or anything else raises, dbt is stopped first.

    The job holds the locks and logs to a file, so that it can outlive a worker that is killed.
    """
    log, lines = folder.path / "log", list[str]()
    with log.open("wb") as output, log.open("rb") as reader:
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "pass_fds": locks}
        try:
            process = subprocess.Popen(**launcher.start(folder.path), **options, start_new_session=True)  # type: ignore[call-overload]
        except OSError as error:
            raise Failure(Kind.IMAGE, f"{error.filename} cannot be started; install it: {error}", retry=False) from None
        try:
            pending, ended = b"", False
            while not ended:
                check()
                ended = process.poll() is not None
                *whole, pending = (pending + reader.read() + (b"\n" if ended else b"")).split(b"\n")
                for line in (text.decode(errors="replace") for text in whole if text):
                    if not line.endswith(layout.LAST_LINE):
                        say(line)
                        lines = [*lines[-9:], line]
                time.sleep(0 if ended else 0.05)
        finally:
            _stop(process)
    return "\n".join(lines)


def unfinished(report: Report | None, log: str = "") -> Failure | None:
    """Why a job's runner did not reach its end undisturbed, if it did not."""
    if report is None:
        return Failure(
            Kind.RESULT_LOST, "The last try's folder is not on this machine, so its result is lost.", retry=True
        )
    if not report.started:
        return Failure(Kind.IMAGE, f"The runner did not start; check the image or dbt's Python.\n{log}", retry=True)
    if not report.undisturbed:
        return Failure(Kind.STOPPED, "dbt was stopped, or killed for want of memory; a retry can cure it.", retry=True)
    return None


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)  # with whatever it started
    process.wait()
