from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from pydantic import Field, PositiveInt

from ecgclip_core.model.encoder import Encoder

if TYPE_CHECKING:
    from torch.nn import Module


class ResNet1d(Encoder):
    """A residual network along time. Every other axis of the input is a channel."""

    widths: tuple[PositiveInt, ...] = Field(
        default=(64, 128, 256, 512), min_length=1
    )  # each later stage halves the rate
    blocks: PositiveInt = 2
    kernel: PositiveInt = 7
    stem_stride: PositiveInt = 2

    def build(self, shape: tuple[int, ...], pretrained: bool) -> Module:
        from ecgclip_core.model.waveform_tower import WaveformTower

        return WaveformTower(prod(shape[:-1]), self.widths, self.blocks, self.kernel, self.stem_stride)

    def starts_untrained(self) -> bool:
        return True

    def describe(self) -> str:
        return f"{self.describe_architecture()}, from scratch"

    def describe_architecture(self) -> str:
        return f"1D ResNet (widths {'-'.join(map(str, self.widths))}, {self.blocks * len(self.widths)} blocks)"
