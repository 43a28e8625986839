from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from ecgclip_core.signal.representation import TimeFrequency

if TYPE_CHECKING:
    from torch import Tensor

    from ecgclip_core.signal.cleaning import Signal


class Scalogram(TimeFrequency):
    """The continuous wavelet transform, at geometrically spaced frequencies."""

    wavelet: str = "cmor1.5-1.0"
    scales: int = Field(default=32, ge=2, le=256)

    def maps(self, signal: Tensor, rate_hz: float) -> Tensor:
        from ecgclip_core.signal.wavelet_bank import log_scalogram, signed_scalogram, wavelet_bands

        frequencies_hz = tuple(np.geomspace(self.high_hz, self.low_hz, self.scales))
        if self.signed:
            return signed_scalogram(signal, self.wavelet, frequencies_hz, rate_hz, self.columns)
        bands = wavelet_bands(self.wavelet, frequencies_hz, rate_hz, signal.shape[-1], self.columns, signal.device)
        return log_scalogram(signal, bands)

    def stored_bytes(self, signal: Signal) -> int:
        return 12 * self.scales * self.columns

    def describe(self) -> str:
        return self.describe_as("scalogram", f"{self.wavelet}, {self.scales} scales")
