from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from safetensors.numpy import save

from ecgclip_core.evaluation.bootstrap import Measured, Resampler, measure, measure_by
from ecgclip_core.evaluation.calibration import uncalibrated
from ecgclip_core.evaluation.curves import class_curves
from ecgclip_core.evaluation.metric import Metric
from ecgclip_core.evaluation.metrics import TALLIED
from ecgclip_core.evaluation.truth import Truth
from orchestrator.engine.step import Data, Facts, Job, Step
from orchestrator.engine.store import Result
from orchestrator.steps.score import SCORES

MEASURED = "measured.safetensors"


@dataclass(frozen=True, eq=False, kw_only=True)
class Measure(Step):
    """Each class's metrics on one slice, with their resamples. Cells are averages and differences of these."""

    kind = "measure"
    scores: Step
    task: str
    truth: Data[Truth]
    resamples: int
    uncalibrated: bool = False  # of the scores as the model gave them
    metric: Metric | None = None  # a user's, in place of those that are tallied

    def run(self, job: Job) -> Facts:
        arrays, truth = job.results[self.scores].arrays(SCORES), self.truth.value
        probabilities = arrays[f"{self.task}/probabilities"][np.ix_(truth.rows, truth.columns)]
        thresholds = arrays[f"{self.task}/threshold"][truth.columns]
        if self.uncalibrated:
            fitted = (arrays[f"{self.task}/{name}"][truth.columns] for name in ("slope", "intercept"))
            probabilities = uncalibrated(probabilities, *fitted)
        if self.metric:
            resampler = Resampler(truth.patients, self.resamples)
            values = measure_by(self.metric, probabilities, truth.labels, thresholds, resampler, truth.include)
            job.output.write(MEASURED, save({"values": values}))
            return {}
        measured = measure(
            probabilities,
            truth.labels,
            thresholds,
            truth.patients,
            truth.include,
            classes=truth.classes,
            resamples=self.resamples,
        )
        job.output.write(MEASURED, save(measured.to_arrays()))
        usable = np.flatnonzero(np.isfinite(measured.point[0]))
        curves = [
            {"name": truth.classes[c], **class_curves(probabilities[truth.include, c], truth.labels[truth.include, c])}
            for c in usable
        ]
        job.output.write_json("curves.json", curves)
        macro = dict(zip(TALLIED, measured.point[:, usable].mean(1).tolist(), strict=True)) if len(usable) else {}
        return {"classes": truth.classes, "macro": macro}

    def disk_bytes(self) -> int:
        return 16 * len(self.truth.value.classes) * self.resamples

    def pace(self) -> tuple[Any, float]:
        return None, self.truth.value.labels.size * self.resamples


@lru_cache(256)
def measured_in(result: Result) -> Measured:
    arrays = {name: array.copy() for name, array in result.arrays(MEASURED).items()}  # frees the file
    return Measured.from_arrays(arrays, result.facts["classes"])
