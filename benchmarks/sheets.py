"""Drawing 12-lead sheets, beside a Matplotlib figure for each record."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from scipy.signal import butter, sosfiltfilt

from benchmarks.data import signals_mv, training_records
from benchmarks.timing import Timing, compared, timed
from ecgclip_core.data.ecg import LEADS
from ecgclip_core.signal.cleaning import Signal, clean
from ecgclip_core.signal.paper import BASELINES_MM, HEIGHT_MM, PANELS, START_MM, WIDTH_MM
from ecgclip_core.signal.representation import stored_inputs
from ecgclip_core.signal.representations.sheet import Sheet

SIGNAL = Signal(standardise=False)


def _figure(signal_mv: np.ndarray, px_per_mm: int) -> np.ndarray:
    """[H, W, 3]. The grid is two collections of lines, and there are no axes, ticks or files."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    leads = sosfiltfilt(butter(2, 40, fs=100, output="sos"), clean(signal_mv, SIGNAL), padtype="even")
    figure = Figure((WIDTH_MM / 25, HEIGHT_MM / 25), dpi=25 * px_per_mm)
    canvas, axes = FigureCanvasAgg(figure), figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH_MM), ylim=(HEIGHT_MM, 0))
    axes.axis("off")
    for spacing, width in ((1, 0.2), (5, 0.6))[px_per_mm < 3 :]:
        axes.vlines(range(0, WIDTH_MM, spacing), 0, HEIGHT_MM, "pink", linewidth=width)
        axes.hlines(range(0, HEIGHT_MM, spacing), 0, WIDTH_MM, "pink", linewidth=width)
    pen: dict[str, Any] = {"color": "black", "linewidth": 72 / 25 * max(0.3, 1 / px_per_mm)}
    for baseline, row in zip(BASELINES_MM, PANELS, strict=True):
        axes.plot([5, 7.5, 7.5, 12.5, 12.5, 14], baseline - np.array([0, 0, 10, 10, 0, 0]), **pen)
        for column, lead in enumerate(dict.fromkeys(row)):
            samples = np.arange(1000) if len(set(row)) == 1 else np.arange(250 * column, 250 * column + 248)
            axes.plot(START_MM + samples / 4, baseline - 10 * leads[lead, samples], **pen)
            axes.text(START_MM + 1.5 + 62.5 * column, baseline - 8, LEADS[lead], size=11)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def sheet(data: Path) -> Iterator[Timing]:
    """On one core, from millivolts to a colour image."""
    torch.set_num_threads(1)
    signals = signals_mv(training_records(data, 64))
    for px_per_mm in (2, 4):
        drawn = Sheet(px_per_mm=px_per_mm)

        def ours(drawn: Sheet = drawn) -> np.ndarray:
            ink = stored_inputs(signals, SIGNAL, drawn)
            for one in torch.from_numpy(ink).split(1):
                drawn.decode(one)
            return ink

        def usual(px_per_mm: int = px_per_mm) -> list[np.ndarray]:
            return [_figure(signal, px_per_mm) for signal in signals]

        ours(), _figure(signals[0], px_per_mm)
        timing, baseline = timed(ours), timed(usual)
        strays = [
            np.mean(distance_transform_edt(image[..., 0] > 170)[ink > 128] > 1.5)
            for ink, image in zip(timing.value, baseline.value, strict=True)
        ]
        note = f"{len(signals)} records at {px_per_mm} px/mm; the difference is the share of ink off Matplotlib's line"
        yield compared("sheet", timing, baseline, error=float(max(strays)), allowed=0.01, note=note)
