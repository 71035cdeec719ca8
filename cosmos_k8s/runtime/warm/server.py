"""A warm pod's main process: imports dbt once, then forks a runner for each job that a visitor brings.

It never reads a job itself, so no task's credentials, vars or environment can reach another's process.
"""

import base64
import gc
import json
import os
import select
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cosmos_k8s.protocol import layout
from cosmos_k8s.protocol.requests import Job
from cosmos_k8s.runtime import runner, workspace
from cosmos_k8s.runtime.journal import Journal

# The container's end kills the visitors, which may still be sending what the cancelled jobs left.
_FAREWELL_SECONDS = 2
_REQUEST_SECONDS = 120
_HOLD_SECONDS = 24 * 3600


def main() -> None:
    gc.disable()
    idle_seconds = float(sys.argv[1])
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    Path(layout.JOBS_DIR).mkdir(exist_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(layout.SOCKET)
    listener.listen(1024)  # visitors queue here while dbt is imported
    workspace.set_defaults()
    workspace.install_cache()
    warmth = None
    with suppress(ImportError):  # each job then reports it
        from cosmos_k8s.runtime.dbt.preload import Warmth

        warmth = Warmth()

    # From here on it waits its turn, in each fork too, until the runner is ready for it.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    jobs: set[int] = set()
    busy_at = time.monotonic()
    while signal.SIGTERM not in signal.sigpending():
        waiting = select.select([listener], [], [], 0.2)[0]
        _reap(jobs)
        if warmth:
            warmth.refresh()
        if waiting:
            with listener.accept()[0] as visitor:
                if (pid := os.fork()) == 0:
                    try:
                        listener.close()
                        _serve(visitor, warmth.learn if warmth else None)
                    finally:
                        os._exit(0)
            jobs.add(pid)
        if jobs:
            busy_at = time.monotonic()
        elif time.monotonic() - busy_at > idle_seconds and not _holds_results():
            os._exit(0)

    listener.close()
    for pid in jobs:
        os.kill(pid, signal.SIGTERM)
    while jobs:
        time.sleep(0.1)
        _reap(jobs)
        busy_at = time.monotonic()
    time.sleep(max(busy_at + _FAREWELL_SECONDS - time.monotonic(), 0))
    os._exit(128 + signal.SIGTERM)


def _holds_results() -> bool:
    """A task whose worker died comes back for them with its retry."""
    recent = (pid for pid in Path(layout.JOBS_DIR).glob("*/pid") if time.time() - pid.stat().st_mtime < _HOLD_SECONDS)
    return any(not pid.with_name("collected").exists() for pid in recent)


def _reap(jobs: set[int]) -> None:
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            jobs.discard(pid)


def _serve(visitor: socket.socket, learn: Callable[[Path, bool], None] | None) -> None:
    with visitor, visitor.makefile("rb") as stream:
        visitor.settimeout(_REQUEST_SECONDS)
        visitor.sendall(b".")
        request = json.loads(stream.readline())
        folders = workspace.Folders(Path(layout.JOBS_DIR, request["id"]), Path(layout.PRIVATE_DIR, request["id"]))
        # Both of these fail for a job that was sent before, or cancelled before it came.
        with (folders.work / "pid").open("x") as file:
            file.write(str(os.getpid()))
        journal = Journal(folders.work / "journal")
    os.dup2(os.open(folders.work / "log", os.O_WRONLY | os.O_APPEND), 1)

    # A pod of the task's own has a deadline too, in case the task is dead.
    deadline = threading.Timer(request["deadline"], os.kill, (os.getpid(), signal.SIGTERM))
    deadline.daemon = True
    deadline.start()

    files = workspace.mounted_files() | {name: base64.b64decode(text) for name, text in request["files"].items()}
    job = Job.decode(request["job"].encode())
    code = runner.perform(job, files, folders, journal)
    shutil.rmtree(folders.profile, ignore_errors=True)
    if learn and code == 0:
        learn(folders.work / "target", job.role == "prepare")
    journal.close()
    shutil.rmtree(folders.work / "target", ignore_errors=True)
