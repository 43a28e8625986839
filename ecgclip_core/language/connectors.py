"""How an ECG becomes tokens: it is cut into patches, and one linear layer makes a token of each."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, PositiveInt

from ecgclip_core.errors import InputError
from ecgclip_core.settings import Component
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.paper import size_px
from ecgclip_core.signal.representations.sheet import Sheet

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor


class Connector(Component):
    gates: int = Field(default=0, ge=0, le=256)  # if set, the linear layer depends on the question

    def patches(self, stored: Tensor) -> Tensor:
        """A stored batch to [B, tokens, values]."""
        raise NotImplementedError(f"{type(self).__name__} must define patches(stored).")

    def check(self, signal: Signal) -> None:
        pass

    def describe(self) -> str:
        return repr(self)


class Patches(Connector):
    """The leads, scaled together to 0-1. One patch is the published model."""

    count: PositiveInt = 1  # along time

    def patches(self, stored: Tensor) -> Tensor:
        signal = stored.float()
        signal = signal - signal.amin((1, 2), keepdim=True)
        signal = signal / signal.amax((1, 2), keepdim=True).clamp_min(1e-6)
        return signal.unflatten(2, (self.count, -1)).transpose(1, 2).flatten(2)

    def check(self, signal: Signal) -> None:
        if (samples := round(signal.rate_hz * signal.window_s)) % self.count:
            raise InputError(f"ecg.count ({self.count}) must divide the {samples:,} samples of a lead.")

    def describe(self) -> str:
        return (
            "the flattened signal as one token" if self.count == 1 else f"a token for each of {self.count} time patches"
        )


class Picture(Connector):
    """The 12-lead sheet in grey, or an image that came with the question."""

    px_per_mm: float = Field(default=2, ge=0.5, le=8)
    rows: PositiveInt = 4
    columns: PositiveInt = 9

    def drawn(self, window_mv: np.ndarray, signal: Signal) -> np.ndarray:
        return self.of_image(Sheet(px_per_mm=self.px_per_mm).picture(window_mv, signal))

    def of_file(self, file: str) -> np.ndarray:
        from PIL import Image, ImageOps

        try:
            with Image.open(file) as opened:
                upright = ImageOps.exif_transpose(opened).convert("RGBA")
        except OSError:
            raise InputError(f"{file} is not an image, or is cut short.") from None
        return self.of_image(Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright))

    def of_image(self, image: Image) -> np.ndarray:
        """[H, W] uint8 of darkness, so that zeros are a blank page."""
        height, width = size_px(self.px_per_mm)
        size = width // self.columns * self.columns, height // self.rows * self.rows
        return 255 - np.asarray(image.convert("L").resize(size))

    def patches(self, stored: Tensor) -> Tensor:
        grid = stored.unflatten(1, (self.rows, -1)).unflatten(3, (self.columns, -1))
        return grid.transpose(2, 3).flatten(1, 2).flatten(2) / 255

    def check(self, signal: Signal) -> None:
        Sheet().check(signal)

    def describe(self) -> str:
        return f"the 12-lead sheet in {self.rows} x {self.columns} patches"


class Tower(Connector):
    """The embedding by a trained ECG-CLIP model, which stays frozen."""

    def patches(self, stored: Tensor) -> Tensor:
        return stored.float()[:, None]

    def describe(self) -> str:
        return "a frozen ECG-CLIP tower's embedding as one token"
