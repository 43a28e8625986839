"""Sends what Ray and the libraries print to a log file."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path

from orchestrator.engine.redaction import redacted

LOG_BYTES = 10 << 20


class _Log(io.TextIOBase):
    """Opens its file for each write: Ray's log handlers keep the stream, and use it after the session too."""

    encoding = "utf-8"

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError), self.path.open("a", encoding="utf-8") as file:
            file.write(redacted(text))
        return len(text)

    def fileno(self) -> int:
        return 2  # for faulthandler, which Ray turns on


@contextlib.contextmanager
def chatter_to(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and path.stat().st_size > LOG_BYTES:
        path.replace(path.with_suffix(".old.log"))
    log = _Log(path)
    with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
        yield
