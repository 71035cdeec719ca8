"""What a task runs in a warm pod, by exec: it hands over a job, and relays that job's log and results.

The log goes to standard output. Standard error carries only what this process says, so nothing that a model prints can
pass for a result. The job does not depend on its visitor: another can take over at any time.

    POD_UID run JOB OFFSET send      hand over the request on standard input, then relay the log from OFFSET
    POD_UID run JOB OFFSET follow    only relay
    POD_UID stop JOB                 cancel the job
    POD_UID busy PREFIX              say whether any such job is running
    POD_UID clear PREFIX             the same, after cancelling them
"""

# It starts for every task, so it does without pathlib.
# ruff: noqa: PTH103, PTH123, PTH208

import fcntl
import os
import sys
import time

from cosmos_k8s.protocol import layout
from cosmos_k8s.runtime.collector import publish

_GRACE_SECONDS = 20


def main() -> None:
    uid, action, name, *more = sys.argv[1:]
    with open(layout.UID_FILE) as file:
        if file.read() != uid:
            sys.exit("This pod has replaced the one that was meant.")
    if action in ("busy", "clear"):
        running = [job for job in os.listdir(layout.JOBS_DIR) if job.startswith(name) and _is_running(job)]
        for job in running if action == "clear" else ():
            _stop(job)
        print("busy" if running and action == "busy" else "free")
        return

    folder = f"{layout.JOBS_DIR}/{name}"
    os.makedirs(folder, exist_ok=True)
    log = os.open(f"{folder}/log", os.O_RDONLY | os.O_CREAT, 0o600)
    if "send" in more:
        _hand_over()
    # If no job has made a journal, this makes an empty one, which also stops the job from starting.
    with os.fdopen(os.open(f"{folder}/journal", os.O_RDONLY | os.O_CREAT, 0o600), "rb") as journal:
        if action == "stop":
            _stop(name)
        else:
            _relay(log, int(more[0]), journal.fileno())
        publish(journal, sys.stderr.buffer)
    if sys.stdin.buffer.readline():  # the task has it all
        open(f"{folder}/collected", "w").close()


def _say(words: bytes) -> None:
    os.write(2, words + b"\n")


def _hand_over() -> None:
    """The task sends its request only once a runner is waiting, so a pod that ends before that has run nothing."""
    import _socket  # it needs none of what `socket` imports

    server = _socket.socket(_socket.AF_UNIX)
    server.connect(layout.SOCKET)
    if not server.recv(1):
        sys.exit("The pod is ending.")
    _say(layout.READY)
    if not (request := sys.stdin.buffer.readline()).endswith(b"\n"):
        sys.exit("The request was cut short.")
    server.sendall(request)
    server.recv(1)  # closed once the job holds its journal


def _relay(log: int, offset: int, journal: int) -> None:
    began = beat = time.monotonic()
    while True:
        ended = _is_free(journal)
        while data := os.pread(log, 2**16, offset):
            offset += len(data)
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        if ended:
            return _say(layout.LOG_SIZE + b"%d" % offset)
        if time.monotonic() > beat + layout.HEARTBEAT_SECONDS:
            beat = time.monotonic()
            _say(layout.HEARTBEAT)
        time.sleep(0.02 if time.monotonic() < began + 5 else 0.2)


def _stop(job: str) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    while _is_running(job):
        with open(f"{layout.JOBS_DIR}/{job}/pid") as file:
            try:
                os.kill(int(file.read()), 15 if time.monotonic() < deadline else 9)
            except ProcessLookupError:
                return
        time.sleep(0.1)


def _is_running(job: str) -> bool:
    try:
        with open(f"{layout.JOBS_DIR}/{job}/journal", "rb") as journal:
            return not _is_free(journal.fileno())
    except FileNotFoundError:
        return False


def _is_free(journal: int) -> bool:
    try:
        fcntl.flock(journal, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
