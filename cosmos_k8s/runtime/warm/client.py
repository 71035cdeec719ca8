"""What a task runs in a warm pod, by exec: it hands over a job, and relays that job's log and results.

The log goes to standard output. Standard error carries only what this process says, so nothing that a model prints can
pass for a result. The job does not depend on its client: another can take over at any time.

    POD_UID run JOB OFFSET send      show the claims on standard input, hand over the request that follows, and relay
    POD_UID run JOB OFFSET follow    relay the log from OFFSET, then the results
    POD_UID stop JOB OFFSET          cancel the job first
    POD_UID claims                   print those of every job that runs, or is about to
    POD_UID cancel PREFIX...         cancel the jobs whose ids start so
    POD_UID spare PREFIX...          cancel all others
"""

# It starts for every task, so it does without pathlib.
# ruff: noqa: PTH103, PTH123, PTH208

import fcntl
import os
import sys
import time

from cosmos_k8s.protocol import layout
from cosmos_k8s.protocol.claims import is_locked
from cosmos_k8s.runtime.collector import publish

_GRACE_SECONDS = 20


def main() -> None:
    uid, action, *more = sys.argv[1:]
    with open(layout.UID_FILE) as file:
        if file.read() != uid:
            sys.exit("This pod has replaced the one that was meant.")
    if action in ("run", "stop"):
        _follow(f"{layout.JOBS_DIR}/{more[0]}", int(more[1]), send="send" in more, stop=action == "stop")
        return
    for job in os.listdir(layout.JOBS_DIR) if os.access(layout.JOBS_DIR, os.F_OK) else ():
        folder = f"{layout.JOBS_DIR}/{job}"
        if action != "claims":
            if job.startswith(tuple(more)) == (action == "cancel"):
                _stop(folder)
        # In this order, since the one lock is taken before the other is freed.
        elif is_locked(f"{folder}/claims") or is_locked(f"{folder}/journal"):
            with open(f"{folder}/claims") as file:
                print(file.read())
    print(layout.ANSWERED)


def _follow(folder: str, offset: int, *, send: bool, stop: bool) -> None:
    os.makedirs(folder, exist_ok=True)
    log = os.open(f"{folder}/log", os.O_RDONLY | os.O_CREAT, 0o600)
    if send:
        with open(f"{folder}/claims", "ab") as claims:
            fcntl.flock(claims, fcntl.LOCK_EX)
            os.write(claims.fileno(), sys.stdin.buffer.readline())
            _hand_over()
    # If no job has made a journal, this makes an empty one, which also stops the job from starting.
    with os.fdopen(os.open(f"{folder}/journal", os.O_RDONLY | os.O_CREAT, 0o600), "rb") as journal:
        if stop:
            _stop(folder)
        _relay(log, offset, f"{folder}/journal")
        publish(journal, sys.stderr.buffer)
    if sys.stdin.buffer.readline():  # the task has it all
        open(f"{folder}/collected", "w").close()


def _say(words: bytes) -> None:
    os.write(2, words + b"\n")


def _hand_over() -> None:
    """The task sends its request only once a runner is waiting, so a pod that ends before that has run nothing."""
    import _socket  # it needs none of what `socket` imports
    import select

    server = _socket.socket(_socket.AF_UNIX)
    server.connect(layout.SOCKET)
    if not server.recv(1):
        sys.exit("The pod is ending.")
    _say(layout.READY)
    # The runner gives up on a task that has gone, and the claims must go with it.
    if server.fileno() in select.select([server.fileno(), 0], [], [])[0]:
        sys.exit("The request did not come.")
    request = sys.stdin.buffer.readline()
    if not (request.strip() and (request := request + sys.stdin.buffer.readline()).endswith(b"}\n")):
        sys.exit("The request was withdrawn, or cut short.")
    server.sendall(request)
    server.recv(1)  # closed once the job holds its journal


def _relay(log: int, offset: int, journal: str) -> None:
    began = beat = time.monotonic()
    while True:
        ended = not is_locked(journal)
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


def _stop(folder: str) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    while is_locked(f"{folder}/journal"):
        with open(f"{folder}/pid") as file:
            try:
                os.kill(int(file.read()), 15 if time.monotonic() < deadline else 9)
            except ProcessLookupError:
                return
        time.sleep(0.1)
