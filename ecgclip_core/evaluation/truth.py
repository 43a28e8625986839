"""The records, labels and patients that scores are measured against."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ecgclip_core.evaluation.bootstrap import Drawn, Resampler
from ecgclip_core.evaluation.metrics import scorable

_BESIDE_THE_HITS = {"precision": (1, 0), "recall": (0, 1), "f1": (0.5, 0.5)}  # weights of false alarms and of misses


@dataclass(frozen=True)
class Truth:
    rows: np.ndarray  # the scored records, as rows of the scores
    columns: np.ndarray  # the annotated classes, as their columns
    classes: tuple[str, ...]
    labels: np.ndarray  # [rows, classes]
    patients: np.ndarray  # [rows]
    include: np.ndarray  # [rows]: the slice

    def positives(self) -> dict[str, int]:
        return dict(zip(self.classes, self.labels[self.include].sum(0).tolist(), strict=True))

    def usable(self) -> list[str]:
        """The classes that have a positive and a negative in the slice."""
        return [self.classes[at] for at in scorable(self.labels[self.include])]

    def macro(self, by_class: np.ndarray, classes: list[str]) -> Drawn | None:
        """Of a metric's values and resamples, [classes, 1 + resamples]."""
        cases = len(set(self.patients[self.include].tolist()))
        if not classes or cases < 2:
            return None
        values = by_class[[self.classes.index(name) for name in classes]].mean(0)
        return Drawn(float(values[0]), values[1:], int(self.include.sum()), cases)

    def rate(self, flagged: np.ndarray, metric: str, classes: tuple[str, ...], resampler: Resampler) -> Drawn | None:
        """Macro precision, recall or F1 of decisions [rows, classes], over those of `classes` that have a positive."""
        columns = [at for at, name in enumerate(self.classes) if name in classes and self.labels[:, at].any()]
        said, true, (alarm, miss) = flagged[:, columns], self.labels[:, columns], _BESIDE_THE_HITS[metric]
        counts = np.hstack([said & true, (said & true) + alarm * (said & ~true) + miss * (~said & true)])

        def macro(sums: np.ndarray) -> np.ndarray:
            return (sums[: len(columns)] / sums[len(columns) :].clip(1e-12)).sum(0) / len(columns)

        return resampler.drawn(macro, counts)
