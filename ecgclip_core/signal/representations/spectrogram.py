from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from ecgclip_core.signal.representation import TimeFrequency, shrinking_weights, signed_log1p

if TYPE_CHECKING:
    from torch import Tensor

    from ecgclip_core.signal.cleaning import Signal


class Spectrogram(TimeFrequency):
    """The short-time Fourier transform with a Hann window, in frames centred on multiples of the hop."""

    window_s: float = Field(default=0.64, ge=0.05, le=10)
    hop_s: float = Field(default=0.08, ge=0.01, le=10)

    def maps(self, signal: Tensor, rate_hz: float) -> Tensor:
        import torch

        width, hop = round(self.window_s * rate_hz), round(self.hop_s * rate_hz)
        padded = torch.nn.functional.pad(signal, (width // 2, width - width // 2 - 1))
        basis = signal.new_tensor(fourier_basis(width, rate_hz, self.low_hz, self.high_hz))
        parts = padded.unfold(-1, width, hop).contiguous() @ basis
        maps = signed_log1p(parts) if self.signed else torch.add(*parts.square_().chunk(2, -1)).sqrt_().log1p_()
        return maps.mT @ signal.new_tensor(shrinking_weights(maps.shape[-2], self.columns))

    def stored_bytes(self, signal: Signal) -> int:
        return 12 * (1 + self.signed) * round((self.high_hz - self.low_hz) * self.window_s) * self.columns

    def describe(self) -> str:
        return self.describe_as("spectrogram", f"{self.window_s:g} s Hann window")


@cache
def fourier_basis(width: int, rate_hz: float, low_hz: float, high_hz: float) -> np.ndarray:
    """[width, 2F]: windowed cosines, then sines, of the bins that are kept. Cheaper than an FFT of every bin."""
    frequencies_hz = np.fft.rfftfreq(width, 1 / rate_hz)[::-1]
    kept_hz = frequencies_hz[(frequencies_hz >= low_hz) & (frequencies_hz <= high_hz)]
    phase = 2 * np.pi * np.arange(width)[:, None] * kept_hz / rate_hz
    # The plain transform at 100 Hz, and the same magnitudes at any other rate.
    window = np.hanning(width + 1)[:-1, None] * 100 / rate_hz
    return np.hstack([window * np.cos(phase), window * np.sin(phase)])
