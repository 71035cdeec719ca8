"""A warm pod's main process: imports dbt once, then forks a runner for each job that a client brings.

It never reads a job itself, so no task's credentials, vars or environment can reach another's process.
"""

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
from cosmos_k8s.protocol.requests import Prepare
from cosmos_k8s.runtime import runner, workspace
from cosmos_k8s.runtime.journal import Journal

# The container's end kills the clients, which may still be sending what the cancelled jobs left.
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
    listener.listen(1024)  # clients queue here while dbt is imported
    workspace.set_defaults()
    workspace.install_cache()
    preloader = None
    with suppress(ImportError):  # each job then reports it
        from cosmos_k8s.runtime.dbt.preload import Preloader

        preloader = Preloader()

    # From here on it waits its turn, in each fork too, until the runner is ready for it.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    jobs: set[int] = set()
    busy_at = time.monotonic()
    while signal.SIGTERM not in signal.sigpending():
        waiting = select.select([listener], [], [], 0.2)[0]
        _reap(jobs)
        if preloader:
            preloader.refresh()
        if waiting:
            with listener.accept()[0] as client:
                if (pid := os.fork()) == 0:
                    try:
                        listener.close()
                        _serve(client, preloader.learn if preloader else None)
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


def _serve(client: socket.socket, learn: Callable[[Path, bool], None] | None) -> None:
    with client, client.makefile("rb") as stream:
        client.settimeout(_REQUEST_SECONDS)
        client.sendall(b".")
        job, files = json.loads(stream.readline()), workspace.unpack(stream.readline())
        folders = workspace.Folders(Path(layout.JOBS_DIR, job["id"]), Path(layout.PRIVATE_DIR, job["id"]))
        # Both of these fail for a job that was sent before, or cancelled before it came.
        with (folders.work / "pid").open("x") as file:
            file.write(str(os.getpid()))
        journal = Journal(folders.work / "journal")
    os.dup2(os.open(folders.work / "log", os.O_WRONLY | os.O_APPEND), 1)

    # A pod of the task's own has a deadline too, in case the task is dead.
    deadline = threading.Timer(job["deadline"], os.kill, (os.getpid(), signal.SIGTERM))
    deadline.daemon = True
    deadline.start()

    request, code = runner.perform(workspace.mounted_files() | files, folders, journal)
    shutil.rmtree(folders.profile, ignore_errors=True)
    if learn and code == 0:
        learn(folders.work / "target", isinstance(request, Prepare))
    journal.close()
    shutil.rmtree(folders.work / "target", ignore_errors=True)
