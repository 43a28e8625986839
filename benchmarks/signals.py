"""Cleaned leads to tiles, on one core or a GPU."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import usual
from benchmarks.data import signals_mv, training_records
from benchmarks.timing import Timing, compared, timed
from ecgclip_core.allocator import keep_freed_memory
from ecgclip_core.signal.cleaning import Signal, clean
from ecgclip_core.signal.representation import WINDOWS_IN_CACHE, Representation
from ecgclip_core.signal.representations.scalogram import Scalogram
from ecgclip_core.signal.representations.spectrogram import Spectrogram

CHECKED = 8


def _cleaned(data: Path, count: int, rate_hz: int) -> np.ndarray:
    torch.set_num_threads(1)
    keep_freed_memory()  # for both sides
    return clean(signals_mv(training_records(data, count, rate_hz)), Signal(rate_hz=rate_hz))


def _ours(representation: Representation, leads: np.ndarray, rate_hz: int, device: str = "cpu") -> np.ndarray:
    batches = torch.from_numpy(leads).split(WINDOWS_IN_CACHE if device == "cpu" else 256)
    return torch.cat([representation.compute(batch.to(device), rate_hz).cpu() for batch in batches]).numpy()


def _error(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.abs(ours.astype(int) - theirs).max() / 255)


def _each(leads: np.ndarray, rate_hz: int) -> list[np.ndarray]:
    return [usual.scalogram(record, rate_hz) for record in leads]


def montage(data: Path, device: str = "cpu") -> Iterator[Timing]:
    for rate_hz, count in ((100, 128), (500, 32)) if device == "cpu" else ((100, 256), (500, 256)):
        leads = _cleaned(data, count, rate_hz)
        ours = timed(partial(_ours, Scalogram(), leads, rate_hz, device), 4)
        baseline = timed(partial(_each, leads, rate_hz), 2)
        exact = np.stack([usual.scalogram(record.astype(float), rate_hz, precision=18) for record in leads[:CHECKED]])
        note = f"{rate_hz} Hz, {count} records, {device}"
        yield compared("montage", ours, baseline, error=_error(ours.value[:CHECKED], exact), allowed=3 / 255, note=note)


def _in_batches(leads: np.ndarray) -> np.ndarray:
    return np.concatenate([usual.spectrogram(batch, 100) for batch in np.split(leads, len(leads) // 32)])


def spectrogram(data: Path) -> Iterator[Timing]:
    leads = _cleaned(data, 512, 100)
    ours, baseline = timed(partial(_ours, Spectrogram(), leads, 100), 4), timed(partial(_in_batches, leads), 4)
    yield compared(
        "spectrogram",
        ours,
        baseline,
        error=_error(ours.value, baseline.value),
        allowed=1 / 255,
        note="100 Hz, 512 records",
    )
