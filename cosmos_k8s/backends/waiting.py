"""Waits that end when the task is told to stop: `check` then raises."""

import logging
import queue
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")

_CHECK_SECONDS = 0.2
_REMINDER_SECONDS = 30


def next_within(items: queue.SimpleQueue[T], seconds: float, check: Callable[[], None]) -> T | None:
    deadline = time.monotonic() + seconds
    while True:
        check()
        with suppress(queue.Empty):
            return items.get(timeout=max(min(deadline - time.monotonic(), _CHECK_SECONDS), 0))
        if time.monotonic() >= deadline:
            return None


def wait_while(reason: Callable[[], str | None], check: Callable[[], None], seconds: float = 1) -> None:
    """Poll until there is no reason to wait."""
    next_reminder = 0.0
    while said := reason():
        if time.monotonic() >= next_reminder:
            next_reminder = time.monotonic() + _REMINDER_SECONDS
            log.info("%s", said)
        time.sleep(seconds)
        check()
