"""The sidecar: waits for the runner to end, however it ends, and writes its journal to this container's log.

The runner holds a lock on the journal, and the kernel frees it even after an out-of-memory kill. Only this process
writes to this log, so nothing that a model prints can pass for a result.
"""

import fcntl
import os
import signal
import sys
from collections.abc import Iterable

from cosmos_k8s.protocol import framing
from cosmos_k8s.protocol.layout import JOURNAL

TYPE_CHECKING = False  # spares every pod's collector the import of typing
if TYPE_CHECKING:
    from typing import BinaryIO

_STOP = {signal.SIGTERM}


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP)
    stopping = False
    while not stopping and not os.access(JOURNAL, os.F_OK):
        stopping = signal.sigtimedwait(_STOP, 0.1) is not None
    # If the runner has made no journal, this makes an empty one, which also stops it from starting.
    with os.fdopen(os.open(JOURNAL, os.O_RDONLY | os.O_CREAT), "rb") as journal:
        fcntl.flock(journal, fcntl.LOCK_SH)
        publish(journal, sys.stdout.buffer)
    if not stopping:
        signal.sigwait(_STOP)  # the kubelet would restart a sidecar that left early


def publish(journal: Iterable[bytes], stream: "BinaryIO") -> None:
    try:
        lines = framing.encode(journal)
    except framing.OversizeError as error:
        from cosmos_k8s.protocol import records  # only here, since dataclasses are slow to import

        lines = framing.encode([records.encode(records.Unreadable(str(error)))])
    stream.writelines(line + b"\n" for line in lines)
    stream.flush()
