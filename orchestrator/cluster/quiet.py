"""Sends what Ray and the libraries print to a log file."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ecgclip_core.redaction import redacted

LOG_BYTES = 10 << 20


class Log(io.TextIOBase):
    """Opens its file for each write: libraries' log handlers keep the stream, and use it after the session too."""

    encoding = "utf-8"

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_size > LOG_BYTES:
                path.replace(path.with_suffix(".old.log"))

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError), self.path.open("a", encoding="utf-8") as file:
            file.write(redacted(text))
        return len(text)

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)

    def fileno(self) -> int:
        return 2  # for faulthandler, which Ray turns on


@contextlib.contextmanager
def chatter_to(log: Log) -> Iterator[None]:
    with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
        yield
