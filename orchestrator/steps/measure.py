from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors.numpy import save

from ecgclip_core.evaluation.bootstrap import Measured, measure
from ecgclip_core.evaluation.curves import class_curves
from ecgclip_core.evaluation.metrics import METRICS
from orchestrator.engine.step import Data, Facts, Job, Step
from orchestrator.engine.store import Result
from orchestrator.steps.score import SCORES


@dataclass(frozen=True)
class Truth:
    rows: np.ndarray  # the scored records, as rows of the scores
    columns: np.ndarray  # the annotated classes, as their columns
    classes: tuple[str, ...]
    labels: np.ndarray  # [rows, classes]
    patients: np.ndarray  # [rows]
    include: np.ndarray  # [rows]: the slice


@dataclass(frozen=True, eq=False, kw_only=True)
class Measure(Step):
    """Each class's metrics on one slice, with their resamples. Cells are averages and differences of these."""

    kind = "measure"
    scores: Step
    task: str
    truth: Data[Truth]
    resamples: int

    def run(self, job: Job) -> Facts:
        arrays, truth = job.results[self.scores].arrays(SCORES), self.truth.value
        probabilities = arrays[f"{self.task}/probabilities"][np.ix_(truth.rows, truth.columns)]
        thresholds = arrays[f"{self.task}/threshold"][truth.columns]
        measured = measure(
            probabilities,
            truth.labels,
            thresholds,
            truth.patients,
            truth.include,
            classes=truth.classes,
            resamples=self.resamples,
        )
        job.output.write("measured.safetensors", save(measured.to_arrays()))
        usable = np.flatnonzero(np.isfinite(measured.point[0]))
        curves = [
            {"name": truth.classes[c], **class_curves(probabilities[truth.include, c], truth.labels[truth.include, c])}
            for c in usable
        ]
        job.output.write_json("curves.json", curves)
        macro = dict(zip(METRICS, measured.point[:, usable].mean(1).tolist(), strict=True)) if len(usable) else {}
        return {"classes": truth.classes, "macro": macro}

    def disk_bytes(self) -> int:
        return 16 * len(self.truth.value.classes) * self.resamples

    def pace(self) -> tuple[Any, float]:
        return None, self.truth.value.labels.size * self.resamples


def measured_in(result: Result) -> Measured:
    arrays = {name: array.copy() for name, array in result.arrays("measured.safetensors").items()}  # frees the file
    return Measured.from_arrays(arrays, result.facts["classes"])
