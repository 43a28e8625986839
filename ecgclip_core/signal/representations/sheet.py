"""The ECG as it is printed: 25 mm/s, 10 mm/mV, four columns of three leads and a rhythm strip."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, PositiveFloat

from ecgclip_core.errors import InputError
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.paper import (
    BASELINES_MM,
    DURATION_S,
    MM_PER_MV,
    MM_PER_S,
    PANEL_S,
    PANELS,
    START_MM,
    paper,
    size_px,
)
from ecgclip_core.signal.representation import Representation, stored_inputs

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

PEN_MM = 0.3
PULSE_MM = (5, 7.5, 12.5, 14)  # its baseline begins, it rises to 1 mV, it falls, its baseline ends
GAP_MM = 0.75  # left blank before the next lead in a row


class Sheet(Representation):
    """Only the pen's ink is stored. Decoding lays it on the paper."""

    px_per_mm: float = Field(default=2, ge=0.5, le=12)
    smoothing_hz: PositiveFloat | None = 40.0  # a low-pass, as a recorder's muscle filter is
    colour: bool = True

    def check(self, signal: Signal) -> None:
        if signal.standardise or signal.window_s != DURATION_S:
            raise InputError(
                f"A sheet shows {DURATION_S} s in millivolts. Set signal.standardise=false and signal.window_s={DURATION_S}."
            )
        if self.smoothing_hz and self.smoothing_hz >= signal.rate_hz / 2:
            raise InputError("Keep input.smoothing_hz below half of signal.rate_hz, or set it to null.")

    def compute(self, signal: Tensor, rate_hz: float) -> Tensor:
        """[B, H, W] uint8. In each column of pixels the pen covers all heights that the trace passes through there."""
        import torch

        height, _ = size_px(self.px_per_mm)
        tops, bottoms = self._reach_px(self._smoothed(signal, rate_hz), rate_hz)
        rows, ink = torch.arange(height)[:, None], torch.zeros(len(signal), *size_px(self.px_per_mm), dtype=torch.uint8)
        for sheet, sheet_tops, sheet_bottoms in zip(ink, tops, bottoms, strict=True):
            for top, bottom in zip(sheet_tops, sheet_bottoms, strict=True):
                band = slice(max(int(top.min()), 0), max(int(bottom.max()) + 1, 0))
                covered = torch.minimum(rows[band] + 1, bottom) - torch.maximum(rows[band], top)
                sheet[band] = torch.maximum(sheet[band], covered.clamp_(0, 1).mul_(255).round_().byte())
        return ink

    def _smoothed(self, signal: Tensor, rate_hz: float) -> Tensor:
        if not self.smoothing_hz:
            return signal
        from scipy.signal import butter, sosfiltfilt

        sections = butter(2, self.smoothing_hz, fs=rate_hz, output="sos")
        return signal.new_tensor(sosfiltfilt(sections, signal.numpy(), padtype="even").copy())

    def _reach_px(self, signal: Tensor, rate_hz: float) -> tuple[Tensor, Tensor]:
        """The pen's upper and lower edge [B, rows, W]. Where it is lifted, the upper is below the lower."""
        import torch

        fine = 2 * max(math.ceil(rate_hz / (MM_PER_S * self.px_per_mm)), 2)  # points of the trace in a pixel
        x_mm = (torch.arange(size_px(self.px_per_mm)[1] * fine, dtype=torch.float64) / fine - 0.5) / self.px_per_mm
        time_s = (x_mm - START_MM) / MM_PER_S
        position = (time_s * rate_hz).clamp(0, signal.shape[-1] - 1)
        before, leads = position.long().clamp(max=signal.shape[-1] - 2), torch.from_numpy(PANELS)
        leads = leads[:, (time_s / PANEL_S).long().clamp(0, 3)]
        mv = torch.lerp(signal[:, leads, before], signal[:, leads, before + 1], (position - before).float())
        mv = torch.where(time_s < 0, ((x_mm >= PULSE_MM[1]) & (x_mm < PULSE_MM[2])).float(), mv)
        in_gap = (time_s % PANEL_S > PANEL_S - GAP_MM / MM_PER_S).repeat(len(PANELS), 1)
        in_gap[-1] = False  # the rhythm strip
        down = ((time_s >= 0) & (time_s < DURATION_S) & ~in_gap) | ((x_mm >= PULSE_MM[0]) & (x_mm < PULSE_MM[3]))

        y_px = (torch.tensor(BASELINES_MM)[:, None] - mv * MM_PER_MV) * self.px_per_mm + 0.5
        pen_px = max(PEN_MM * self.px_per_mm, 1)
        wider = round((pen_px - 1) / 2 * fine)
        edges = torch.stack([-y_px, y_px]).masked_fill_(~down, -1e6)
        edges = torch.nn.functional.pad(edges, (wider, wider + 1), value=-1e6).unfold(-1, fine + 1 + 2 * wider, fine)
        highest, lowest = edges.amax(-1)
        return -highest - pen_px / 2, lowest + pen_px / 2

    def decode(self, stored: Tensor) -> Tensor:
        from ecgclip_core.model.transfer import sent

        blank = sent(paper(self.px_per_mm), stored.device)
        return (255 - stored[:, None]) * ((blank if self.colour else blank.mean(0, keepdim=True)) / 255)

    def picture(self, window_mv: np.ndarray, signal: Signal) -> Image:
        """One window [12, T], before cleaning."""
        import torch
        from PIL import Image

        decoded = self.decode(torch.from_numpy(stored_inputs(window_mv[None], signal, self)))[0]
        return Image.fromarray(decoded.mul_(255).round_().byte().permute(1, 2, 0).squeeze(-1).numpy())

    def stored_bytes(self, signal: Signal) -> int:
        return math.prod(size_px(self.px_per_mm))

    def describe(self) -> str:
        height, width = size_px(self.px_per_mm)
        smoothing = f", smoothed above {self.smoothing_hz:g} Hz" if self.smoothing_hz else ""
        return f"12-lead sheet ({width} x {height} pixels{', grey' * (not self.colour)}{smoothing})"
