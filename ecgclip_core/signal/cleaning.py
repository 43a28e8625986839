"""Per-lead filtering and standardisation."""

from __future__ import annotations

from functools import cache

import numpy as np
from pydantic import Field, PositiveFloat

from ecgclip_core.settings import Settings

FLAT_MV = 1e-4  # far below any recorder's resolution


class Signal(Settings):
    rate_hz: float = Field(default=100, ge=100, le=1000, validate_default=True)
    window_s: float = Field(default=10, ge=1, le=60, validate_default=True)
    highpass_hz: float | None = Field(default=0.5, gt=0, lt=10)
    notch_hz: PositiveFloat | None = 50.0
    standardise: bool = True

    def describe(self) -> str:
        parts = [f"12 leads, {self.window_s:g} s at {self.rate_hz:g} Hz"]
        parts += [f"{self.highpass_hz:g} Hz high-pass"] if self.highpass_hz else []
        parts += [f"{self.notch_hz:g} Hz notch"] if self.notch_hz else []
        return ", ".join([*parts, "standardised per lead" if self.standardise else "kept in millivolts"])


@cache
def filter_sections(rate_hz: float, highpass_hz: float | None, notch_hz: float | None) -> np.ndarray:
    """Second-order sections [n, 6]: a second-order Butterworth high-pass and a notch of quality 30."""
    from scipy.signal import butter, iirnotch

    sections = (
        [np.array([1.0, 0, 0, 1, 0, 0])]
        if not highpass_hz
        else [butter(2, highpass_hz, "high", fs=rate_hz, output="sos")[0]]
    )
    if notch_hz and notch_hz < rate_hz / 2:
        sections.append(np.concatenate(iirnotch(notch_hz, 30, fs=rate_hz)))
    elif notch_hz == rate_hz / 2:
        # At Nyquist iirnotch has a pole on the unit circle. Its limit is this first-order section.
        sections.append(butter(1, notch_hz * (1 - 1 / 30), "low", fs=rate_hz, output="sos")[0])
    return np.stack(sections)


def clean(signal_mv: np.ndarray, signal: Signal) -> np.ndarray:
    """[..., T] float32, filtered forwards and backwards so that no wave is shifted. A flat lead becomes zeros."""
    from scipy.signal import sosfiltfilt

    sections = filter_sections(signal.rate_hz, signal.highpass_hz, signal.notch_hz)
    # Mirrored ends: the default, odd extension turns a record that starts on an R wave into a baseline step.
    padding = min(signal_mv.shape[-1] - 1, round(2 * signal.rate_hz))
    filtered = sosfiltfilt(sections, signal_mv, padtype="even", padlen=padding).astype(np.float32, order="C")
    if signal.standardise:
        filtered -= filtered.mean(-1, keepdims=True)
        deviation = filtered.std(-1, keepdims=True)
        filtered *= (deviation > FLAT_MV) / np.maximum(deviation, FLAT_MV)
    return filtered
