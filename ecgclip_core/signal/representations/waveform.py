from __future__ import annotations

from typing import TYPE_CHECKING

from ecgclip_core.signal.representation import Representation

if TYPE_CHECKING:
    from torch import Tensor


class Waveform(Representation):
    """The cleaned leads themselves."""

    def compute(self, signal: Tensor, rate_hz: float) -> Tensor:
        return signal.half()

    def describe(self) -> str:
        return "12-lead waveform"
