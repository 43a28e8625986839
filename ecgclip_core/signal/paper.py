"""The layout of a standard 12-lead sheet, and its paper: grid, lead names and scale."""

from __future__ import annotations

import io
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ecgclip_core.data.ecg import LEADS

if TYPE_CHECKING:
    from PIL.Image import Image

MM_PER_S, MM_PER_MV = 25, 10
DURATION_S, PANEL_S = 10, 2.5
WIDTH_MM, HEIGHT_MM = 270, 140
START_MM = 15  # where the tracing begins, after the calibration pulse
BASELINES_MM = (25, 55, 85, 115)
# [rows, columns] of indices into LEADS: three rows of four leads, and lead II throughout as the rhythm strip.
PANELS = np.vstack([np.arange(12).reshape(4, 3).T, np.full(4, LEADS.index("II"))])
_GRIDS = ((1, 0.08, (0.0, 0.22, 0.22)), (5, 0.2, (0.05, 0.4, 0.4)))  # spacing and line in mm, and the light it takes
_FINE_GRID_PX_PER_MM = 3  # below this, 1 mm squares would only make a moire


def size_px(px_per_mm: float) -> tuple[int, int]:
    return round(HEIGHT_MM * px_per_mm), round(WIDTH_MM * px_per_mm)


def _ruled(length_px: int, px_per_mm: float, spacing_mm: int, line_mm: float) -> np.ndarray:
    """[length_px]: how much of each pixel a line covers."""
    period = spacing_mm * px_per_mm
    distance = np.abs((np.arange(length_px) + period / 2) % period - period / 2)
    return np.clip(max(line_mm * px_per_mm, 1) / 2 + 0.5 - distance, 0, 1)


@cache
def paper(px_per_mm: float) -> np.ndarray:
    """[3, H, W] float32 in 0-1."""
    from PIL import Image, ImageDraw, ImageFont

    height, width = size_px(px_per_mm)
    taken = np.zeros((3, height, width))
    for spacing_mm, line_mm, colour in _GRIDS[px_per_mm < _FINE_GRID_PX_PER_MM :]:
        lines = np.maximum.outer(*(_ruled(length, px_per_mm, spacing_mm, line_mm) for length in (height, width)))
        taken = np.maximum(taken, np.multiply.outer(colour, lines))
    labels = [
        (START_MM + 1.5 + column * PANEL_S * MM_PER_S, baseline - 12, LEADS[lead])
        for baseline, row in zip(BASELINES_MM, PANELS, strict=True)
        for column, lead in enumerate(dict.fromkeys(row))
    ]
    text, font = Image.new("L", (width, height), 255), ImageFont.load_default(4 * px_per_mm)
    for x_mm, y_mm, label in (*labels, (5, HEIGHT_MM - 6, f"{MM_PER_S} mm/s   {MM_PER_MV} mm/mV")):
        ImageDraw.Draw(text).text((x_mm * px_per_mm, y_mm * px_per_mm), label, fill=0, font=font)
    return ((1 - taken) * np.asarray(text) / 255).astype(np.float32)


def png(image: Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return buffer.getvalue()
