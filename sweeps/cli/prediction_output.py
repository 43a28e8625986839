"""Predictions as lines of a table, of CSV or of JSON. Each line is ready as soon as its file is scored."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reports.escaping import one_line, spreadsheet

if TYPE_CHECKING:
    from ecgclip_core.data.ecg import Ecg

_WIDEST_HEADING = 12


@dataclass(frozen=True)
class Prediction:
    path: Path
    ecg: Ecg | None = None
    scores: dict[str, float] = field(default_factory=dict)
    error: str = ""

    def scored(self, scores: Mapping[str, float]) -> Prediction:
        if not all(map(math.isfinite, scores.values())):
            return Prediction(self.path, error="the model's scores are not numbers. Check the record and the model")
        return replace(self, scores={name: round(score, 6) for name, score in scores.items()})

    @property
    def file(self) -> str:
        """Printable even if the name is not valid text."""
        return str(self.path).encode(errors="backslashreplace").decode()

    @property
    def flaws(self) -> dict[str, Any]:
        found = {"flat_leads": self.ecg.flat_leads, "gap_samples": self.ecg.gap_samples} if self.ecg else {}
        return {name: value for name, value in found.items() if value}

    @property
    def remark(self) -> str:
        flat, gaps = self.flaws.get("flat_leads"), self.flaws.get("gap_samples")
        parts = [flat and f"flat: {' '.join(flat)}", gaps and f"interpolated samples: {gaps:,}"]
        return f"  ({'; '.join(filter(None, parts))})" if any(parts) else ""


def notice(synthetic: bool, calibrated: bool) -> str:
    text = "For research only. This is not a medical device and its scores are not a diagnosis."
    if synthetic:
        text += "\nThis model was trained on synthetic ECGs: its scores say nothing about real ones."
    if not calibrated:
        text += "\nScores for your own prompts are not calibrated: they rank ECGs but are not probabilities."
    return text


def table_lines(
    predictions: Iterable[Prediction], classes: Sequence[str], thresholds: Mapping[str, float]
) -> Iterator[str]:
    """The file comes last, so that the columns line up without knowing the longest name."""
    headings = [one_line(name) for name in classes]
    if max(map(len, headings)) > _WIDEST_HEADING:
        yield from (f"[{number}] {heading}" for number, heading in enumerate(headings, 1))
        headings = [f"[{number + 1}]" for number in range(len(classes))]
    if thresholds:
        yield "* at or above the model's threshold for the class"
    yield ""

    def line(cells: Iterable[str], last: str) -> str:
        padded = (cell.ljust(max(len(heading), 6)) for cell, heading in zip(cells, headings, strict=True))
        return "  ".join([*padded, last])

    yield line(headings, "file")
    for prediction in predictions:
        file = one_line(prediction.file)
        if prediction.error:
            yield line("-" * len(classes), f"{file}: {prediction.error}")
        else:
            scores = prediction.scores.items()
            cells = (f"{score:.3f}" + "*" * (score >= thresholds.get(name, math.inf)) for name, score in scores)
            yield line(cells, file + prediction.remark)


def csv_lines(predictions: Iterable[Prediction], classes: Sequence[str]) -> Iterator[str]:
    yield _csv_line(["file", *classes, "flat_leads", "gap_samples", "error"])
    for prediction in predictions:
        ecg = prediction.ecg
        flaws = (" ".join(ecg.flat_leads), ecg.gap_samples) if ecg else ("", "")
        yield _csv_line([prediction.file, *map(prediction.scores.get, classes), *flaws, prediction.error])


def json_lines(predictions: Iterable[Prediction]) -> Iterator[str]:
    yield "["
    held = ""  # until it is known whether a comma follows
    for prediction in predictions:
        if held:
            yield held + ","
        result = {"error": prediction.error} if prediction.error else {"scores": prediction.scores}
        held = "  " + json.dumps({"file": prediction.file} | result | prediction.flaws)
    yield held
    yield "]"


def _csv_line(cells: Sequence[object]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(spreadsheet(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue().removesuffix("\r\n")
