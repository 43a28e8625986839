"""ROC and reliability curves, small enough to store with a result."""

from __future__ import annotations

import numpy as np

from ecgclip_core.evaluation.metrics import ece_bin

_ROC_POINTS = 100


def class_curves(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, list[float]]:
    """Both curves of one class: probabilities [N], labels [N]. The ROC curve is empty unless both labels occur."""
    probabilities, labels = np.asarray(probabilities, dtype=np.float64), np.asarray(labels, dtype=bool)
    false_positive_rate, true_positive_rate = _roc(probabilities, labels)
    _, in_bin, count = np.unique(ece_bin(probabilities), return_inverse=True, return_counts=True)
    return {
        "false_positive_rate": false_positive_rate.tolist(),
        "true_positive_rate": true_positive_rate.tolist(),
        "confidence": (np.bincount(in_bin, probabilities) / count).tolist(),
        "frequency": (np.bincount(in_bin, labels) / count).tolist(),
        "count": count.tolist(),
    }


def _roc(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[2, points]: corners of the curve, thinned evenly along its length."""
    if labels.all() or not labels.any():
        return np.empty((2, 0))
    _, level = np.unique(-probabilities, return_inverse=True)
    steps = np.array([np.bincount(level, side) for side in (~labels, labels)])
    rates = np.pad(np.cumsum(steps, axis=1), ((0, 0), (1, 0))) / steps.sum(axis=1, keepdims=True)
    turns = steps[0, :-1] * steps[1, 1:] != steps[1, :-1] * steps[0, 1:]
    corners = rates[:, np.concatenate([[True], turns, [True]])]
    if corners.shape[1] <= _ROC_POINTS:
        return corners
    # Both ends of each stretch are kept, so that a long straight run is not cut short.
    after = np.searchsorted(corners.sum(axis=0), np.linspace(0, 2, _ROC_POINTS // 2))
    return corners[:, np.union1d(after, np.maximum(after - 1, 0))]
