"""The main container's process: sets the pod up, runs the job, and closes the journal with how it ended."""

import gc
import os
import resource
import shutil
import signal
import sys
import threading
import time
from importlib import import_module
from pathlib import Path
from types import FrameType

from cosmos_k8s.protocol import layout, requests
from cosmos_k8s.protocol.records import End, Error, Started
from cosmos_k8s.runtime import workspace
from cosmos_k8s.runtime.dbt import cancel
from cosmos_k8s.runtime.dbt.checks import MismatchError
from cosmos_k8s.runtime.journal import Journal
from cosmos_k8s.runtime.scrub import ScrubbedStream
from cosmos_k8s.runtime.workspace import Folders

_CACHE_WAIT_SECONDS = 60

_stopping = threading.Event()


def main() -> None:
    # Collection takes a third of dbt's start and frees next to nothing. It resumes for a job that runs long.
    gc.disable()
    journal = Journal(Path(layout.JOURNAL))
    workspace.set_defaults()
    workspace.install_cache()
    start_by, files = float(Path(layout.START_BY_FILE).read_text()), workspace.mounted_files()
    if not workspace.joined(files, layout.REQUEST_PART):
        files |= _wait_for_request(start_by)
    # A pod's is read-only and goes with it. A folder's could outlive a worker that is killed.
    shutil.rmtree(layout.SECRET_DIR, ignore_errors=True)
    folders = Folders(Path(layout.WORK_DIR), Path(layout.PROFILE_DIR))
    request, code = perform(files if time.time() <= start_by else {}, folders, journal)
    shutil.rmtree(layout.PROFILE_DIR, ignore_errors=True)
    print(layout.LAST_LINE, file=sys.__stdout__, flush=True)
    journal.close()
    if request and code == 0 and requests.is_read_afterwards(request):
        _wait_for_reader()
    os._exit(code)  # tearing down dbt's objects would take longer than a small model


def perform(files: dict[str, bytes], folders: Folders, journal: Journal) -> tuple[requests.Request | None, int]:
    """Run the request among `files` in this process, which can then serve no other. Return it, and dbt's exit code."""
    journal.write(Started(requests.VERSION))
    request, error, code, began = None, None, 2, time.monotonic()
    try:
        signal.signal(signal.SIGTERM, _interrupt)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        if encoded := workspace.joined(files, layout.REQUEST_PART):
            request = requests.decode(encoded)
            cancel.begin(request.invocation)
            code = 0 if _run(request, files, folders, journal) else 1
        else:
            error = ("late", "The pod started after its task had stopped waiting for it, so dbt was not run.")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    except BaseException as raised:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        error = _describe(raised)
    ended = cancel.queries_ended(failed=code != 0)
    usage = _usage() | {"seconds": round(time.monotonic() - began, 2)}
    reported = Error(error[0], journal.text(error[1]) or "") if error else None
    journal.write(End(exit_code=code, error=reported, stopped=_stopping.is_set(), queries_ended=ended, usage=usage))
    return request, code


def _wait_for_request(start_by: float) -> dict[str, bytes]:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    file = Path(layout.REQUEST_FILE)
    while not file.exists():
        if time.time() > start_by:
            return {}
        time.sleep(0.02)
    return workspace.unpack(file.read_bytes() or b"{}")


def _run(request: requests.Request, files: dict[str, bytes], folders: Folders, journal: Journal) -> bool:
    journal.scrub.add(workspace.install_profile(request.invocation, files, folders.profile))
    os.dup2(1, 2)  # one stream keeps the lines in order
    sys.stdout = sys.stderr = ScrubbedStream(sys.stdout, journal.scrub)
    _start_watchdog()
    # Only now, since dbt reads the environment as it loads.
    caller = "executable" if request.invocation.dbt_executable else "library"
    return bool(import_module(f"cosmos_k8s.runtime.dbt.{caller}").run_request(request, folders, journal))


def _interrupt(number: int, frame: FrameType | None) -> None:
    """dbt cancels its queries on KeyboardInterrupt, and ignores SIGTERM. A second one would cut that short."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _stopping.set()
    cancel.before_interrupt()
    raise KeyboardInterrupt


def _start_watchdog() -> None:
    """Python runs a handler only between statements, so a hook's query on the main thread would hold off SIGTERM."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)

    def watch() -> None:
        while os.read(reader, 1)[0] != signal.SIGTERM:
            pass
        while True:
            time.sleep(1)
            cancel.cancel_queries()

    threading.Thread(target=watch, daemon=True).start()
    collect = threading.Timer(20, gc.enable)
    collect.daemon = True
    collect.start()


def _describe(error: BaseException) -> tuple[str, str]:
    if isinstance(error, MismatchError):
        return "mismatch", str(error)
    if isinstance(error, ImportError) and error.name == "program":
        return "image", str(error)
    if isinstance(error, ImportError) and (error.name or "").startswith("dbt"):
        return "image", (
            f"{sys.executable} in the image cannot import dbt-core 1.10 or later ({error}). Install it there, "
            "set ExecutionConfig.python_executable to the Python that has it, or use InvocationMode.SUBPROCESS."
        )
    return "dbt", str(error).strip() or type(error).__name__


def _usage() -> dict[str, float]:
    spent = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return {
        "peak_memory_bytes": max(usage.ru_maxrss for usage in spent) * (1 if sys.platform == "darwin" else 1024),
        "cpu_seconds": round(sum(usage.ru_utime + usage.ru_stime for usage in spent), 2),
    }


def _wait_for_reader() -> None:
    """The operator reads the exports and then the parse cache by exec, which needs a running container."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    deadline = time.monotonic() + _CACHE_WAIT_SECONDS
    while time.monotonic() < deadline and not Path(layout.CACHE_TAKEN).exists():
        time.sleep(0.05)
