"""A running step tells the driver how far it is, and takes its orders, through two files in the step's work folder."""

from __future__ import annotations

import contextlib
import json
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

from orchestrator.engine.folder import Folder

PROGRESS, ORDER = "progress.json", "order.json"
EVERY_S = 2
Order = Literal["cancel", "pause"]  # the result is no longer wanted; or it is, but by a later run


class CancelledError(Exception):
    """The driver no longer wants this result."""


class Reporter:
    """A thread does the writing, so that a slow or failing store holds up no step."""

    def __init__(self, work: Folder, attempt: str) -> None:
        self.work, self.attempt = work, attempt
        self.order: Order | None = None
        self._posted_at = -float(EVERY_S)
        self._writer: ThreadPoolExecutor | None = None
        self._writing: Future[None] | None = None

    def give(self, order: Order) -> None:
        """The driver's side. An order to another attempt does not count."""
        self.work.write_json(ORDER, (self.work.read_json(ORDER) or {}) | {self.attempt: order})

    def post(self, progress: dict[str, Any], *, now: bool = False) -> None:
        """At most every two seconds, unless `now`. It is also where a cancellation arrives."""
        if self.order == "cancel":
            raise CancelledError
        idle = self._writing is None or self._writing.done()
        if now or (idle and time.monotonic() - self._posted_at > EVERY_S):
            self._posted_at, self._writer = time.monotonic(), self._writer or ThreadPoolExecutor(1)
            self._writing = self._writer.submit(self._exchange, json.dumps(progress).encode())

    def _exchange(self, progress: bytes) -> None:
        with contextlib.suppress(OSError):
            self.work.write(PROGRESS, progress)
        with contextlib.suppress(OSError):
            self.order = (self.work.read_json(ORDER) or {}).get(self.attempt)

    def close(self) -> None:
        """Before the result is committed: a late write would bring the work folder back."""
        if self._writer:
            self._writer.shutdown()
        self._writer = self._writing = None
