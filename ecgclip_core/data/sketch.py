"""A few bytes that stand for a waveform whatever its sampling rate, unit or file format."""

from __future__ import annotations

from functools import cache

import numpy as np

from ecgclip_core.data.ecg import INDEPENDENT_LEADS, LEADS, Ecg

SKETCH_BYTES = 64
_SPAN_S = 10
_BINS = slice(2 * _SPAN_S, 12 * _SPAN_S)  # 2-12 Hz: above baseline wander, below what resampling alters
_ROWS = [LEADS.index(lead) for lead in INDEPENDENT_LEADS]


def sketch(ecg: Ecg) -> bytes:
    """A random projection of the spectrum, phase included, of the first 10 s: int8, to be compared by cosine."""
    length = round(_SPAN_S * ecg.rate_hz)
    signal = ecg.signal_mv[_ROWS, :length]
    signal = (signal - signal.mean(axis=1, keepdims=True)) * _taper(length)[: signal.shape[1]]
    band = np.ascontiguousarray(np.fft.rfft(signal, length)[:, _BINS]).view(np.float32) / length
    # Each lead counts alike, so that one artefact cannot make two records look the same. Flat leads count for nothing.
    band /= np.maximum(np.linalg.norm(band, axis=1, keepdims=True), 1e-3)
    projected = _projection(band.size) @ band.ravel()
    return np.round(127 * projected / max(np.abs(projected).max(), 1e-9)).astype(np.int8).tobytes()


@cache
def _projection(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((SKETCH_BYTES, size), dtype=np.float32)


@cache
def _taper(length: int) -> np.ndarray:
    """Fades the first and the last second, where resampling filters differ."""
    time_s = np.arange(length) * _SPAN_S / length
    return np.minimum(np.minimum(time_s, _SPAN_S - time_s), 1).astype(np.float32)
