"""A search's scores by epoch, and which of its settings mattered."""

from __future__ import annotations

from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from orchestrator.records import StudyRecord
from reports.blocks import Plot
from reports.figures.canvas import COLOURS, FAINT, TOP_IN, WIDTH_IN, finish, panels, place_axes, short, width_in
from reports.wording import counted

_COLOURS = {"pruned": FAINT, "failed": COLOURS[3], "running": COLOURS[2], "finished": COLOURS[0], "winner": COLOURS[1]}
_MOST_SETTINGS = 20


def scores_by_epoch(study: StudyRecord) -> Plot | None:
    if study.search is None or not any(trial.scores for trial in study.search.trials):
        return None
    lines: dict[str, list[list[tuple[int, float]]]] = {status: [] for status in _COLOURS}
    for trial in study.search.trials:
        if trial.scores:
            status: str = "winner" if trial.number == study.search.winner else trial.status
            lines[status].append(list(enumerate(trial.scores, 1)))
    lines = {status: group for status, group in lines.items() if group}
    labels = {status: f"{status} ({len(group):,})" for status, group in lines.items()}
    labels["winner"] = f"winner (trial {study.search.winner})"
    legend: list[tuple[Artist, str]] = [(Line2D([], [], color=_COLOURS[status]), labels[status]) for status in lines]
    figure, (axes,) = panels(1, 2.6, legend)
    for layer, (status, group) in enumerate(lines.items(), 2):
        width = 2.2 if status == "winner" else 0.9
        axes.add_collection(LineCollection(group, colors=_COLOURS[status], linewidths=width, zorder=layer))
        epochs, scores = zip(*(line[-1] for line in group), strict=True)
        axes.plot(epochs, scores, "o", color=_COLOURS[status], markersize=3.5, zorder=layer)
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    axes.set(xlabel="Epoch", ylabel=short(study.search.objective))
    caption = "Each trial's score on the validation split, by epoch. A dot marks where the trial ended."
    return finish(study, figure, "search-scores", caption)


def importance(study: StudyRecord) -> Plot | None:
    if study.search is None or not study.search.importance:
        return None
    ranked = sorted(study.search.importance.items(), key=lambda item: -item[1])[:_MOST_SETTINGS]
    names, shares = [short(name) for name, _ in ranked], [share for _, share in ranked]
    high_in, left_in = 0.28 * len(names), min(0.3 + width_in(names), 4)
    figure = Figure(figsize=(WIDTH_IN, TOP_IN + 0.05 + high_in + 0.5))
    axes = place_axes(figure, left_in, 0.5, WIDTH_IN - left_in - 0.4, high_in)
    bars = axes.barh(range(len(names)), shares, height=0.6, color=COLOURS[0])
    axes.bar_label(bars, [f"{share:.0%}" for share in shares], padding=3)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel="Share of importance")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    caption = (
        f"Which settings mattered, estimated from a search of {counted(len(study.search.trials), 'trial')}. "
        "The shares hold only for the ranges that were searched."
    )
    return finish(study, figure, "search-importance", caption)
