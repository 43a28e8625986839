"""What an encoder is shown of an ECG."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, PositiveFloat

from ecgclip_core.errors import InputError
from ecgclip_core.settings import Component
from ecgclip_core.signal.cleaning import Signal, clean

if TYPE_CHECKING:
    from torch import Tensor

GAIN_PER_MV = 20  # so that log1p turns logarithmic at about 0.05 mV
FULL_SCALE = 6.5  # of log1p: a transform of 33 mV
WINDOWS_IN_CACHE = 8  # so many at a time stay in the processor's cache


class Representation(Component):
    def compute(self, signal: Tensor, rate_hz: float) -> Tensor:
        """Cleaned leads [B, 12, T] to what is stored, once, for each window."""
        raise NotImplementedError(f"{type(self).__name__} must define compute(signal, rate_hz).")

    def decode(self, stored: Tensor) -> Tensor:
        """A stored batch to the encoder's input: [B, C, H, W] in 0-1, or [B, C, T]. Runs on the training device."""
        return stored.float()

    def check(self, signal: Signal) -> None:
        """Raises InputError, while the study is planned, if this cannot be computed from such a signal."""

    def stored_bytes(self, signal: Signal) -> int:
        """Roughly, for one window: what a plan's disk needs are estimated from."""
        return round(24 * signal.rate_hz * signal.window_s)

    def describe(self) -> str:
        return repr(self)


class TimeFrequency(Representation):
    """One map for each lead, stored as 8-bit tiles and shown as a montage of 4 rows by 3 columns."""

    low_hz: PositiveFloat = 0.5
    high_hz: PositiveFloat = 40.0
    columns: int = Field(default=75, ge=8, le=2000)  # time steps in a tile; three tiles span a 224-pixel image
    keep_amplitude: bool = False  # one scale for all tiles, where otherwise each spans 0-1
    leads_as_channels: bool = False  # in place of a montage
    signed: bool = False  # keeps polarity. It needs columns enough to follow the waves

    def maps(self, signal: Tensor, rate_hz: float) -> Tensor:
        """[B, 12, T] to [B, 12, F, columns], highest frequency first."""
        raise NotImplementedError(f"{type(self).__name__} must define maps(signal, rate_hz).")

    def check(self, signal: Signal) -> None:
        if not self.low_hz < self.high_hz <= signal.rate_hz / 2:
            raise InputError(
                f"The band {self.low_hz:g}-{self.high_hz:g} Hz does not fit in a {signal.rate_hz:g} Hz signal. "
                "Keep input.low_hz below input.high_hz, and that at most half of signal.rate_hz."
            )

    def compute(self, signal: Tensor, rate_hz: float) -> Tensor:
        if self.keep_amplitude:
            maps = self.maps(signal * GAIN_PER_MV, rate_hz) / FULL_SCALE
            return ((maps + 1) / 2 if self.signed else maps).clamp_(0, 1).mul_(255).round_().byte()
        maps = self.maps(signal, rate_hz)
        maps = maps - maps.amin((-2, -1), keepdim=True)
        return maps.mul_(255 / maps.amax((-2, -1), keepdim=True).clamp_min(1e-6)).round_().byte()

    def decode(self, stored: Tensor) -> Tensor:
        return (stored if self.leads_as_channels else montage(stored)).float().div_(255)

    def describe_as(self, name: str, details: str) -> str:
        layout = "with leads as channels" if self.leads_as_channels else "montage"
        band = f"{self.low_hz:g}-{self.high_hz:g} Hz{', amplitude kept' * self.keep_amplitude}"
        return f"{'signed ' * self.signed}{name} {layout} ({details}, {band})"


def montage(tiles: Any) -> Any:
    """An array or a tensor [B, 12, H, W] to [B, 1, 4 H, 3 W]."""
    count, _, height, width = tiles.shape
    return tiles.reshape(count, 4, 3, height, width).swapaxes(2, 3).reshape(count, 1, 4 * height, 3 * width)


def signed_log1p(values: Tensor) -> Tensor:
    return values.abs().log1p_().copysign_(values)


@cache
def shrinking_weights(steps: int, columns: int) -> np.ndarray:
    """[steps, columns]: a bilinear resize that filters first, as Pillow's does, so that beats do not alias."""
    ratio = steps / columns
    distance = np.abs((np.arange(steps) + 0.5)[:, None] - (np.arange(columns) + 0.5) * ratio)
    weights = np.clip(1 - distance / max(ratio, 1), 0, None)
    return weights / weights.sum(0)


def stored_inputs(windows_mv: np.ndarray, signal: Signal, representation: Representation) -> np.ndarray:
    """[W, 12, T] in millivolts to [W, ...]. Training, scoring and prediction all come through here."""
    import torch

    batches = torch.from_numpy(clean(windows_mv, signal)).split(WINDOWS_IN_CACHE)
    with torch.no_grad():
        return np.concatenate([np.asarray(representation.compute(batch, signal.rate_hz)) for batch in batches])
