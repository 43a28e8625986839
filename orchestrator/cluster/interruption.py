"""Ctrl-C and `ray job stop` as a flag, so that the driver can close its runs before it leaves."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

SIGNAL_DELAY_S = 1  # a signal to all of a job's processes may end Ray before it reaches the driver


@dataclass
class Interruption:
    requested: bool = False


@contextlib.contextmanager
def interruptible(interruption: Interruption) -> Iterator[None]:
    def on_signal(number: int, frame: FrameType | None) -> None:
        if interruption.requested and number == signal.SIGINT:
            raise KeyboardInterrupt  # the second Ctrl-C does not wait
        interruption.requested = True

    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        if not interruption.requested:  # SIGTERM often comes twice, and must not cut the closing of the runs short
            for number, handler in before.items():
                signal.signal(number, handler)
