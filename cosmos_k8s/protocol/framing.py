"""How a journal crosses a container log: compressed, cut into numbered lines, and checksummed.

A log read can be cut short, repeated or mixed with other text. Decoding gives the exact bytes or nothing.
"""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterable

# The kubelet rotates a log at 10 MiB and serves only the newest file; base64 adds a third.
MAX_COMPRESSED_BYTES = 7 * 2**20
MAX_JOURNAL_BYTES = 256 * 2**20

_WIDTH = 12_000  # container runtimes split lines at 16 KiB
_MAX_LINES = MAX_COMPRESSED_BYTES * 4 // 3 // _WIDTH + 1
_LINE = re.compile(rb"cosmos-k8s ([0-9a-f]{32}) (\d{1,6})/(\d{1,6}) ([A-Za-z0-9+/=]{1,%d})\." % _WIDTH)


class OversizeError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            f"the results exceed {MAX_COMPRESSED_BYTES // 2**20} MiB compressed or {MAX_JOURNAL_BYTES // 2**20} MiB "
            "in full; give the task fewer nodes"
        )


def encode(pieces: Iterable[bytes]) -> list[bytes]:
    deflate = zlib.compressobj()
    packed = b"".join(map(deflate.compress, pieces)) + deflate.flush()
    if len(packed) > MAX_COMPRESSED_BYTES:
        raise OversizeError
    text = base64.b64encode(packed)
    starts = range(0, len(text), _WIDTH)
    digest = _digest(text)
    return [b"cosmos-k8s %s %d/%d %s." % (digest, n, len(starts), text[i : i + _WIDTH]) for n, i in enumerate(starts)]


class Decoder:
    """Takes log lines in any order, any number of times."""

    def __init__(self) -> None:
        self._parts: dict[tuple[bytes, int], dict[int, bytes]] = {}

    def feed(self, line: bytes) -> bytes | None:
        """Return the journal if this line completes it."""
        match = _LINE.fullmatch(line.strip())
        if not match:
            return None
        digest, index, count = match[1], int(match[2]), int(match[3])
        if count > _MAX_LINES:
            raise OversizeError
        if index >= count:
            return None
        parts = self._parts.setdefault((digest, count), {})
        parts[index] = match[4]
        if len(parts) < count:
            return None
        text = b"".join(parts[n] for n in range(count))
        if _digest(text) != digest:
            return None
        inflate = zlib.decompressobj()
        journal = inflate.decompress(base64.b64decode(text), MAX_JOURNAL_BYTES)
        if not inflate.eof:
            raise OversizeError
        return journal


def _digest(text: bytes) -> bytes:
    return hashlib.sha256(text).hexdigest()[:32].encode()
