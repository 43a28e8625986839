"""One prediction as a figure: the tracing, what the encoder saw of it, and the scores."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from ecgclip_core.data.ecg import LEADS, Ecg
from ecgclip_core.signal.representation import TimeFrequency
from reports.escaping import one_line

if TYPE_CHECKING:
    from ecgclip_core.inference import ZeroShotModel
    from sweeps.cli.prediction_output import Prediction

MOST_BARS = 15
_INK, _BAR, _GRID = "#1a1a1a", "#2a6f97", "#f2c9c9"


def prediction_figure(
    model: ZeroShotModel, ecg: Ecg, prediction: Prediction, thresholds: Mapping[str, float], caveat: str
) -> Figure:
    """The tracing and the input are those of the first window. The scores are of the whole record."""
    window_s = model.spec.signal.window_s
    first = replace(ecg, signal_mv=ecg.signal_mv[:, : round(window_s * ecg.rate_hz)])
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):  # a prompt may hold dollar signs
        figure = Figure(figsize=(14, 9), dpi=110, layout="constrained")
        tracing, side = figure.subfigures(1, 2, squeeze=False, width_ratios=(2, 1))[0]
        seen, scores = side.subfigures(2, 1, height_ratios=(3, 2))
        figure.suptitle(textwrap.fill(one_line(prediction.file) + prediction.remark, 140), fontweight="bold")
        figure.supxlabel(one_line(caveat), fontsize=8)
        part = f"First {window_s:g} s of {ecg.duration_s:.4g} s" if ecg.duration_s > window_s else "Tracing"
        _draw_tracing(tracing.subplots(), first, f"{part}, {ecg.rate_hz:g} Hz. A grid cell is 0.2 s by 0.5 mV")
        _draw_input(seen.subplots(), model.inputs(first)[0], isinstance(model.spec.input, TimeFrequency))
        _draw_scores(scores.subplots(), prediction.scores, thresholds)
    return figure


def _draw_tracing(axes: Axes, ecg: Ecg, title: str) -> None:
    centred_mv = ecg.signal_mv - np.median(ecg.signal_mv, axis=1, keepdims=True)
    spacing_mv = float(np.clip(np.ceil(np.percentile(np.ptp(centred_mv, axis=1), 75) * 2) / 2, 1.5, 5))
    levels_mv = -spacing_mv * np.arange(len(LEADS))
    axes.plot(np.arange(centred_mv.shape[1]) / ecg.rate_hz, centred_mv.T + levels_mv, color=_INK, linewidth=0.7)
    limits_mv = (levels_mv[-1] - spacing_mv, spacing_mv)
    axes.set(title=title, xlabel="Time (s)", xlim=(0, ecg.duration_s), ylim=limits_mv)
    axes.set_yticks(levels_mv, LEADS)
    axes.xaxis.set_major_locator(MultipleLocator(max(1, ecg.duration_s // 10)))
    axes.hlines(np.arange(*limits_mv, 0.5), 0, ecg.duration_s, _GRID, linewidth=0.5, zorder=0)
    axes.vlines(np.arange(0, ecg.duration_s, 0.2), *limits_mv, _GRID, linewidth=0.5, zorder=0)


def _draw_input(axes: Axes, seen: np.ndarray, is_montage: bool) -> None:
    """`seen` is an image [C, H, W] or channels [C, T]."""
    axes.set(title="What the encoder sees", xticks=[], yticks=[])
    if seen.ndim == 2:
        axes.plot(seen.T - 2 * np.abs(seen).max() * np.arange(len(seen)), color=_INK, linewidth=0.5)
        return
    image = np.moveaxis(seen, 0, -1) if len(seen) == 3 else seen.mean(axis=0)
    axes.imshow(image, cmap="magma", aspect="auto", extent=(0, 3, 4, 0))
    for tile, lead in enumerate(LEADS if is_montage else ()):
        backing = {"facecolor": "black", "alpha": 0.6, "pad": 1.5, "linewidth": 0}
        axes.text(tile % 3 + 0.04, tile // 3 + 0.05, lead, color="white", va="top", bbox=backing)


def _draw_scores(axes: Axes, scores: Mapping[str, float], thresholds: Mapping[str, float]) -> None:
    names = list(scores)
    title = "Scores" + (" (a line marks the threshold)" if thresholds else "")
    if len(names) > MOST_BARS:
        names, title = sorted(names, key=scores.__getitem__, reverse=True)[:MOST_BARS], f"The highest {title.lower()}"
    rows = range(len(names))
    axes.barh(rows, [scores[name] for name in names], 0.6, color=_BAR)
    for row, name in enumerate(names):
        axes.text(1.02, row, f"{scores[name]:.3f}", va="center")
        if name in thresholds:
            axes.vlines(thresholds[name], row - 0.4, row + 0.4, _INK)
    axes.set_yticks(rows, [textwrap.fill(one_line(name), 26, max_lines=2, placeholder="...") for name in names])
    axes.set(title=title, xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
