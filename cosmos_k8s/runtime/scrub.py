"""Keeps secrets out of what a pod prints and reports. dbt scrubs only the raw form, and only in its log."""

import base64
import io
import json
import re
from collections.abc import Iterable
from typing import Any, TextIO
from urllib.parse import quote, quote_plus

MASK = "*****"


class Scrubber:
    def __init__(self) -> None:
        self._forms: set[str] = set()
        self.add([])

    def add(self, secrets: Iterable[str]) -> None:
        self._forms |= {form for secret in secrets if secret.strip() for form in _forms(secret)}
        self._pattern = re.compile(
            f"({'|'.join(map(re.escape, sorted(self._forms, key=len, reverse=True))) or '(?!)'})"
        )

    def split(self, text: str) -> list[str]:
        """Return the text in pieces, of which every second one is a secret."""
        return self._pattern.split(text)

    def __call__(self, value: Any) -> Any:
        """Return text, or a JSON value, with every secret masked."""
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        return self._pattern.sub(MASK, value) if isinstance(value, str) else value


class ScrubbedStream(io.TextIOBase):
    def __init__(self, stream: TextIO, scrub: Scrubber) -> None:
        self._stream = stream
        self._scrub = scrub

    def write(self, text: str) -> int:
        self._stream.write(self._scrub(text))
        self._stream.flush()
        return len(text)

    def fileno(self) -> int:
        return self._stream.fileno()


def _forms(secret: str) -> Iterable[str]:
    raw = secret.encode(errors="surrogateescape")
    yield from (secret, repr(secret)[1:-1], secret.replace("'", "''"), quote(raw, safe=""), quote_plus(raw))
    yield from (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    yield base64.b64encode(raw).decode().rstrip("=")
    # dbt indents the lines of an error, which breaks up a private key.
    yield from (line.strip() for line in secret.splitlines() if len(line.strip()) >= 16)
