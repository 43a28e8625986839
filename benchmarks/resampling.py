"""2,000 paired resamples of two models' scores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.data import training_records
from benchmarks.timing import Timing, compared, timed
from ecgclip_core.data.cohort import label_matrix
from ecgclip_core.evaluation.bootstrap import measure
from ecgclip_core.evaluation.estimates import Estimate, difference

RESAMPLES, LOOPED = 2000, 200


def looped_aurocs(models: list[np.ndarray], labels: np.ndarray, patients: np.ndarray, resamples: int) -> np.ndarray:
    """[resamples, models]. Weights in place of copies, so that no resample loses a rare class."""
    random, patient = np.random.default_rng(0), np.unique(patients, return_inverse=True)[1]
    draws = (random.exponential(size=patient.max() + 1)[patient] for _ in range(resamples))
    return np.array([[roc_auc_score(labels, scores, sample_weight=weights) for scores in models] for weights in draws])


def bootstrap(data: Path) -> Iterator[Timing]:
    """Real labels and patients, with simulated scores."""
    records = training_records(data, 2158)
    classes = tuple(sorted(records["labels:subclass"].explode().drop_nulls().unique()))
    labels, patients = label_matrix(records, "subclass", classes), records["patient"].to_numpy()
    random = np.random.default_rng(0)
    models = [1 / (1 + np.exp(2 - shift * labels - random.normal(size=labels.shape))) for shift in (1.2, 1.0)]

    def paired() -> Estimate | None:
        first, second = (
            measure(scores, labels, np.full(len(classes), 0.5), patients, classes=classes) for scores in models
        )
        return difference([first], [second], "auroc")

    with threadpool_limits(1):
        ours, baseline = timed(paired, 3), timed(lambda: looped_aurocs(models, labels, patients, LOOPED))
    assert ours.value is not None
    error = abs(ours.value.value - (roc_auc_score(labels, models[0]) - roc_auc_score(labels, models[1])))
    note = f"2,158 x {len(classes)}, one core; the loop's time is that of {LOOPED} resamples, scaled"
    yield compared(
        "bootstrap",
        ours,
        replace(baseline, seconds=baseline.seconds * RESAMPLES / LOOPED),
        error=error,
        allowed=1e-9,
        note=note,
    )
