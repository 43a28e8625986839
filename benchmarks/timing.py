from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import psutil

Value = TypeVar("Value")
Timing = dict[str, Any]


@dataclass(frozen=True)
class Timed(Generic[Value]):
    value: Value
    seconds: float
    peak_mib: float


def _memory_mib() -> float:
    """Of this process and its descendants, with shared pages counted once where the system can tell."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total / 2**20


def timed(work: Callable[[], Value], repeats: int = 1) -> Timed[Value]:
    """The fastest of `repeats`. Memory is sampled every two seconds and at the end."""
    samples, done, durations = [], threading.Event(), []

    def sample() -> None:
        while not done.wait(2):
            samples.append(_memory_mib())

    threading.Thread(target=sample, daemon=True).start()
    for _ in range(repeats):
        started = time.perf_counter()
        value = work()
        durations.append(time.perf_counter() - started)
    done.set()
    return Timed(value, min(durations), max([*samples, _memory_mib()]))


def compared(
    case: str, ours: Timed[Any], baseline: Timed[Any], *, error: float, allowed: float, note: str = ""
) -> Timing:
    if not error <= allowed:
        raise AssertionError(f"{case}: the two results differ by {error:g}, and {allowed:g} is allowed.")
    return {
        "case": case,
        "ratio": baseline.seconds / ours.seconds,
        "seconds": ours.seconds,
        "baseline_seconds": baseline.seconds,
        "peak_mib": ours.peak_mib,
        "baseline_peak_mib": baseline.peak_mib,
        "difference": error,
        "note": note,
    }


def line(row: Timing) -> str:
    sides = [
        f"{row[f'{side}seconds']:.3g} s" + (f", {row[f'{side}peak_mib']:,.0f} MiB" if f"{side}peak_mib" in row else "")
        for side in ("", "baseline_")
        if f"{side}seconds" in row
    ]
    ratio = f"{row['ratio']:7.2f}x  " if "ratio" in row else ""
    return f"{row['case']:12} {ratio}{' against '.join(sides)}  ({row['note']})"
