"""The runner's record of what happened, written as it happens so that a kill loses nothing."""

import fcntl
import os
import threading
from pathlib import Path

from cosmos_k8s.protocol import records
from cosmos_k8s.runtime.scrub import Scrubber

# Compiled SQL and messages have no bound, and a log holds 10 MiB. Past this much, only each text's start is kept.
_TEXT_BUDGET = 5 * 2**20
_TEXT_START = 200


class Journal:
    def __init__(self, path: Path) -> None:
        """Make the journal and hold its lock, in one step as the collector sees it."""
        unlisted = path.with_suffix(".new")
        self._file = unlisted.open("xb")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        os.link(unlisted, path)  # fails if the collector has already reported that dbt never ran
        self._lock = threading.RLock()
        self._budget = _TEXT_BUDGET
        self.scrub = Scrubber()

    def write(self, record: records.Record) -> None:
        with self._lock:
            self._file.write(records.encode(record))
            self._file.flush()

    def text(self, value: object) -> str | None:
        """Return free text in a form that may leave the pod."""
        if value is None:
            return None
        text: str = self.scrub(str(value))
        size = len(text.encode(errors="replace"))
        with self._lock:
            if size > max(self._budget, _TEXT_START):
                return f"{text[:_TEXT_START]}... (cut)"
            self._budget -= size
        return text

    def close(self) -> None:
        with self._lock:
            self._file.close()
