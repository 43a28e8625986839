"""The forest plot of every paired difference and subgroup gap."""

from __future__ import annotations

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from orchestrator.records import Cell, StudyRecord, Table
from reports.blocks import Plot
from reports.figures.canvas import COLOURS, FAINT, MUTED, TOP_IN, WIDTH_IN, finish, place_axes, short, width_in
from reports.selection import ALPHA, is_significant, measured, tables_of
from reports.wording import estimate, p_value, place

_MOST_LINES = 48
_LINE_IN = 0.19
_BOTTOM_IN = 0.5
_NUMBERS_IN = 2.2
Group = tuple[str, Table, list[tuple[Cell, float]]]


def forest(study: StudyRecord) -> Plot | None:
    tables = [table for table in tables_of(study, "difference", "gap", "gain") if measured(table)]
    if not tables:
        return None
    groups = _groups(tables)
    metrics = list(dict.fromkeys(cell.title for _, _, cells in groups for cell, _ in cells))
    labels = [[_label(table, cell, len(metrics) > 1) for cell, _ in cells] for _, table, cells in groups]
    lines = sum(len(cells) + 1.4 for _, _, cells in groups)
    left_in = min(0.35 + width_in(label for group in labels for label in group), 3.6)
    figure = Figure(figsize=(WIDTH_IN, TOP_IN + 0.05 + lines * _LINE_IN + _BOTTOM_IN))
    axes = place_axes(figure, left_in, _BOTTOM_IN, WIDTH_IN - left_in - _NUMBERS_IN, lines * _LINE_IN)

    def write(x_in: float, y: float, text: str, **style: object) -> None:
        height = (_BOTTOM_IN + (lines - y) * _LINE_IN) / figure.get_figheight()
        figure.text(x_in / WIDTH_IN, height, text, dict(style), va="center")

    points = []
    y = 0.5
    for (heading, _, cells), names in zip(groups, labels, strict=True):
        write(0.1, y, heading, weight="bold", bbox={"facecolor": "white", "edgecolor": "none", "pad": 1.5})
        for (cell, value), name in zip(cells, names, strict=True):
            y += 1
            points.append((y, cell, value))
            write(0.22, y, name)
            write(WIDTH_IN - 0.65, y, estimate(cell, value, signed=True), ha="right", size=7.5)
            if cell.p is not None:
                weight = "bold" if is_significant(cell) else "normal"
                write(WIDTH_IN - 0.1, y, p_value(cell.p), ha="right", size=7.5, weight=weight)
        y += 1.4
    write(WIDTH_IN - 0.65, 0.5, "95% interval", ha="right", size=7.5, color=MUTED)
    write(WIDTH_IN - 0.1, 0.5, "p (Holm)", ha="right", size=7.5, color=MUTED)
    _draw(axes, points)
    axes.set(ylim=(lines, 0), yticks=[], xlabel=f"Difference in {', '.join(metrics)}")
    caption = (
        f"Differences with 95% intervals. A filled mark is significant (p < {ALPHA}) after Holm's correction within "
        "its table. The intervals are not corrected."
    )
    if len(points) < (total := sum(len(measured(table)) for table in tables)):
        caption += f" The figure shows {len(points)} of {total:,} differences; the tables hold them all."
    return finish(study, figure, "differences", caption)


def _groups(tables: list[Table]) -> list[Group]:
    """Each table's differences. Where they are too many for a page, the longest tables give only their largest."""
    tables = tables[: _MOST_LINES // 2]
    sizes = [len(measured(table)) for table in tables]
    most = max(limit for limit in range(1, _MOST_LINES + 1) if sum(min(size, limit) for size in sizes) <= _MOST_LINES)
    groups = []
    for table in tables:
        cells, heading = measured(table), short(table.title, 64)
        if len(cells) > most:
            heading = f"{short(table.title)} (the {most} largest of {len(cells):,})"
            cells = sorted(cells, key=lambda pair: -abs(pair[1]))[:most]
        groups.append((heading, table, cells))
    return groups


def _label(table: Table, cell: Cell, with_metric: bool) -> str:
    # A lone column says which way the difference goes.
    label = place(table, cell) if len(table.columns) > 1 else f"{cell.row}: {cell.column}"
    return short(f"{label}, {cell.title}" if with_metric else label, 50)


def _draw(axes: Axes, points: list[tuple[float, Cell, float]]) -> None:
    axes.axvline(0, color=MUTED, linewidth=0.7)
    for significant, colour, face in ((True, COLOURS[0], COLOURS[0]), (False, MUTED, "white")):
        chosen = [(y, cell, value) for y, cell, value in points if is_significant(cell) == significant]
        spans = [(y, cell.low, cell.high) for y, cell, _ in chosen if cell.low is not None and cell.high is not None]
        if spans:
            heights, lows, highs = zip(*spans, strict=True)
            axes.hlines(heights, lows, highs, color=colour)
        axes.plot([value for *_, value in chosen], [y for y, *_ in chosen], "o", color=colour, mfc=face, markersize=4.5)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
    axes.tick_params(labelsize=7)
    axes.grid(axis="x", color=FAINT, linewidth=0.4, linestyle=":")
    axes.set_axisbelow(True)
    axes.spines["left"].set_visible(False)
