"""Every figure that a study has the results for."""

from __future__ import annotations

import warnings

import matplotlib.style

from orchestrator.records import StudyRecord
from reports.blocks import Plot
from reports.figures.canvas import STYLE
from reports.figures.curves import reliability, roc, training
from reports.figures.forest import forest
from reports.figures.search import importance, scores_by_epoch


def draw_all(study: StudyRecord) -> dict[str, Plot]:
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        # The SVG keeps such a character as text, for the reader's own fonts. The PDF shows a box.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        pictures = [draw(study) for draw in (forest, roc, reliability, training, scores_by_epoch, importance)]
    return {picture.name: picture for picture in pictures if picture}
