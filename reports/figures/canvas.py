"""What all figures share: style, size, the mark of synthetic data, and saving.

Margins are set in inches, because Matplotlib's layout engines would draw every figure twice.
"""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from orchestrator.records import StudyRecord
from reports.blocks import Plot
from reports.escaping import one_line
from reports.wording import SYNTHETIC

WIDTH_IN = 7.2
TOP_IN = 0.24  # kept free for the mark
INK, MUTED, FAINT = "#1b2430", "#5a6675", "#c3cad4"
# Okabe and Ito's colours, which colour-blind readers can tell apart, then four of Paul Tol's.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#999933", "#555555")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a label with dollar signs is text
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": INK,
    "axes.titlesize": 9,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}


def short(text: str, most: int = 44) -> str:
    """Cut in the middle, as labels that start alike tend to differ at the end."""
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def width_in(texts: Iterable[str]) -> float:
    font = FontProperties()
    return max((text_to_path.get_text_width_height_descent(text, font, False)[0] for text in texts), default=0) / 72


def place_axes(figure: Figure, left_in: float, bottom_in: float, wide_in: float, high_in: float) -> Axes:
    width, height = figure.get_size_inches()
    return figure.add_axes((left_in / width, bottom_in / height, wide_in / width, high_in / height))


def panels(count: int, high_in: float, legend: Sequence[tuple[Artist, str]]) -> tuple[Figure, list[Axes]]:
    """Panels in rows of two, above one legend."""
    labels = [short(label) for _, label in legend]
    legend_columns = max(1, min(len(labels), int((WIDTH_IN - 0.3) / (width_in(labels) + 0.55))))
    legend_in = 0.12 + 0.17 * -(-len(labels) // legend_columns)
    columns, rows, row_in = min(count, 2), -(-count // 2), high_in + 0.75
    figure = Figure(figsize=(WIDTH_IN, TOP_IN + rows * row_in + legend_in))
    figure.legend([handle for handle, _ in legend], labels, loc="lower center", ncols=legend_columns)
    column_in = WIDTH_IN / columns
    return figure, [
        place_axes(
            figure, i % 2 * column_in + 0.65, legend_in + (rows - 1 - i // 2) * row_in + 0.45, column_in - 0.85, high_in
        )
        for i in range(count)
    ]


def finish(study: StudyRecord, figure: Figure, name: str, caption: str) -> Plot:
    marks = ["synthetic data"] * study.synthetic + ["validation split only"] * (study.evaluation_split == "validation")
    if marks:
        top = 1 - 0.06 / figure.get_figheight()
        figure.text(0.99, top, ", ".join(marks), ha="right", va="top", color="#8a4b00", weight="bold")
    svg, pdf = io.BytesIO(), io.BytesIO()
    # With no date and a fixed salt, equal results give equal files; a salt for each figure keeps ids apart in a page.
    with matplotlib.rc_context({"svg.hashsalt": name}):
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    subject = SYNTHETIC if study.synthetic else ""
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Subject": subject})
    return Plot(name, f"{caption} {subject}".strip(), svg.getvalue(), pdf.getvalue())
