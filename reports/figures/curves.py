"""ROC, reliability and training curves."""

from __future__ import annotations

from collections.abc import Callable

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from orchestrator.records import ClassCurves, StudyRecord
from reports.blocks import Plot
from reports.figures.canvas import COLOURS, FAINT, finish, panels, short
from reports.wording import counted

_MOST_PANELS = 6


def roc(study: StudyRecord) -> Plot | None:
    def draw(axes: Axes, curves: ClassCurves, colour: str) -> None:
        axes.plot(curves.false_positive_rate, curves.true_positive_rate, color=colour)

    caption = "ROC curves of the scores by prompts. The diagonal is chance."
    return _by_class(study, "roc", caption, "False positive rate", "True positive rate", draw)


def reliability(study: StudyRecord) -> Plot | None:
    def draw(axes: Axes, curves: ClassCurves, colour: str) -> None:
        total = sum(curves.count) or 1
        axes.plot(curves.confidence, curves.frequency, color=colour, linewidth=0.8)
        areas = [2 + 110 * count / total for count in curves.count]
        axes.scatter(curves.confidence, curves.frequency, areas, color=colour, linewidths=0, clip_on=False)

    caption = (
        "Reliability of the probabilities by prompts, after calibration. A calibrated model follows the diagonal, and a larger dot holds "
        "more records."
    )
    return _by_class(study, "reliability", caption, "Predicted probability", "Share of positives", draw)


def _by_class(
    study: StudyRecord, name: str, caption: str, x: str, y: str, draw: Callable[[Axes, ClassCurves, str], None]
) -> Plot | None:
    models = [model for model in study.models if model.curves]
    if not models:
        return None
    shown = models[:_MOST_PANELS]
    classes = list(dict.fromkeys(curves.name for model in shown for curves in model.curves))
    colours = dict(zip(classes, COLOURS, strict=False))
    figure, all_axes = panels(len(shown), 2.5, [(Line2D([], [], color=c), label) for label, c in colours.items()])
    for model, axes in zip(shown, all_axes, strict=True):
        axes.plot([0, 1], [0, 1], color=FAINT, linewidth=0.8, linestyle="--")
        for curves in model.curves:
            draw(axes, curves, colours.get(curves.name, FAINT))
        axes.set(xlim=(0, 1), ylim=(0, 1.005), xlabel=x, ylabel=y, title=short(model.name), aspect="equal")
    caption += f" Scored on the {study.evaluation_split} split" + (", with the first seed." if study.seeds > 1 else ".")
    if len(shown) < len(models):
        caption += f" The first {len(shown)} of {len(models):,} models are shown."
    if len(classes) > len(colours):
        caption += f" Classes after the first {len(colours)} are grey."
    return finish(study, figure, name, caption)


def training(study: StudyRecord) -> Plot | None:
    models = [model for model in study.models if any(model.history.values())]
    if not models:
        return None
    named = models if len(models) <= len(COLOURS) else [model for model in models if model.main][: len(COLOURS)]
    others = [model for model in models if not any(model is other for other in named)]
    repeated = len({model.name for model in named}) < len(named)
    legend: list[tuple[Artist, str]] = [
        (Line2D([], [], color=colour), f"{model.name}, seed {model.seed}" if repeated else model.name)
        for model, colour in zip(named, COLOURS, strict=False)
    ]
    if others:
        legend.append((Line2D([], [], color=FAINT), counted(len(others), "other model" if named else "model")))
    keys = list(dict.fromkeys(key for model in models for key, points in model.history.items() if points))
    figure, all_axes = panels(min(len(keys), _MOST_PANELS), 2.1, legend)
    for key, axes in zip(keys, all_axes, strict=False):
        if lines := [model.history[key] for model in others if model.history.get(key)]:
            axes.add_collection(LineCollection(lines, colors=FAINT, linewidths=0.6))
        for model, colour in zip(named, COLOURS, strict=False):
            points = model.history.get(key, ())
            epochs, values = [epoch for epoch, _ in points], [value for _, value in points]
            marked = [index for index, epoch in enumerate(epochs) if epoch == model.best_epoch or len(epochs) == 1]
            axes.plot(epochs, values, "-o", color=colour, markevery=marked, markersize=3.5, lw=1.6 if model.main else 1)
        axes.autoscale_view()
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set(xlabel="Epoch", title=short(key.replace("_", " ").capitalize()))
    return finish(study, figure, "training", "Training curves. A dot marks the epoch whose weights were kept.")
