"""AUROC, AUPRC, F1 and ECE, as functions of a weight per patient.

Each metric depends on the records only through a few weighted sums. A class is sorted once, into a sparse matrix that
takes weights to those sums; a resample then costs one matrix product, and the point estimate is weights of one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ecgclip_core.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TALLIED = ("auroc", "auprc", "f1", "ece")
ECE_BINS = 15


@dataclass(frozen=True)
class Tally:
    """One class's sums. A level is a distinct score among its positives; levels run from high to low."""

    positive: csr_array  # [levels, patients]: positives at each level
    negative: csr_array  # [levels + 1, patients]: negatives first reached at each level, then those below all
    tied: csr_array  # [levels, patients]: negatives exactly at each level
    predicted: csr_array  # [2, patients]: false and true positives at the threshold
    gap: csr_array  # [ECE_BINS, patients]: labels minus probabilities


def checked(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finite float64 scores [N, C] and boolean labels [N, C]."""
    scores, labels = np.asarray(scores, dtype=np.float64), np.asarray(labels)
    if scores.ndim != 2 or scores.shape != labels.shape:
        raise InputError(
            f"Scores have shape {scores.shape} and labels {labels.shape}. Give both as [records, classes]."
        )
    if not np.isfinite(scores).all():
        raise InputError(
            f"{np.count_nonzero(~np.isfinite(scores)):,} of {scores.size:,} scores are NaN or infinite. "
            "Check the model that gave them: its training may have diverged."
        )
    if not np.isin(labels, (0, 1)).all():
        raise InputError("Labels hold values other than 0 and 1. Give one yes-or-no column per class.")
    return scores, labels.astype(bool)


def scorable(labels: np.ndarray) -> np.ndarray:
    """Indices of the classes of `labels` [N, C] that have both a positive and a negative."""
    return np.flatnonzero(labels.any(axis=0) & ~labels.all(axis=0))


def ece_bin(probabilities: np.ndarray) -> np.ndarray:
    """Each probability's bin. Bins are closed on the right, as in scikit-learn's `calibration_curve`."""
    return np.searchsorted(np.linspace(0, 1, ECE_BINS + 1)[1:-1], probabilities)


def tally(scores: np.ndarray, labels: np.ndarray, threshold: float, patient: np.ndarray) -> Tally:
    """Sort one class: scores [N], labels [N], and each record's patient [N], numbered from 0."""
    from scipy.sparse import csr_array

    patient = patient.astype(np.int32)

    def sums(rows: int, row: np.ndarray, chosen: np.ndarray | slice, term: np.ndarray | None = None) -> csr_array:
        column = patient[chosen]
        # Counts are exact in float32, and take the weights' precision in a product.
        values = np.ones(len(column), np.float32) if term is None else term
        return csr_array((values, (row[chosen].astype(np.int32), column)), shape=(rows, int(patient.max()) + 1))

    levels = np.unique(-scores[labels])
    level = np.searchsorted(levels, -scores)
    at_level = np.append(levels, np.inf)[level] == -scores
    return Tally(
        positive=sums(len(levels), level, labels),
        negative=sums(len(levels) + 1, level, ~labels),
        tied=sums(len(levels), level, ~labels & at_level),
        predicted=sums(2, labels, scores >= threshold),
        gap=sums(ECE_BINS, ece_bin(scores), slice(None), labels - scores),
    )


def weighted_metrics(sums: Tally, weights: np.ndarray) -> np.ndarray:
    """[metrics, R] for weights [patients, R], in the weights' precision."""
    positive = sums.positive @ weights
    true_positives = np.cumsum(positive, axis=0)
    reached = np.cumsum(sums.negative @ weights, axis=0)
    positives, negatives, false_positives = true_positives[-1], reached[-1], reached[:-1]

    def mean_over_positives(values: np.ndarray) -> np.ndarray:
        return np.einsum("lr,lr->r", positive, values) / positives

    outranking = false_positives - (sums.tied @ weights) / 2 if sums.tied.nnz else false_positives
    auroc = 1 - mean_over_positives(outranking) / negatives
    auprc = mean_over_positives(true_positives / (true_positives + false_positives))
    false_alarms, hits = sums.predicted @ weights
    f1 = 2 * hits / (positives + hits + false_alarms)
    ece = np.abs(sums.gap.astype(weights.dtype, copy=False) @ weights).sum(axis=0) / (positives + negatives)
    return np.stack([auroc, auprc, f1, ece]).clip(0, 1)


def point_metrics(sums: Tally) -> np.ndarray:
    """[metrics], with every record counted once."""
    return weighted_metrics(sums, np.ones((sums.positive.shape[1], 1)))[:, 0]


def macro_auroc(scores: np.ndarray, labels: np.ndarray) -> float:
    """Mean AUROC of scores [N, C] over the classes that have a positive and a negative; NaN if none has."""
    scores, labels = checked(scores, labels)
    record = np.arange(len(scores))
    values = [point_metrics(tally(scores[:, c], labels[:, c], np.inf, record))[0] for c in scorable(labels)]
    return float(np.mean(values)) if values else float("nan")
