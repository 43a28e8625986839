"""Turn a model's scores into probabilities and decisions, without changing how it ranks records."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ecgclip_core.evaluation.metrics import checked

_LEAST_SLOPE = 1e-3  # logits per standard deviation of the scores


@dataclass(frozen=True, eq=False)
class Calibration:
    slope: np.ndarray  # [C], above zero
    intercept: np.ndarray  # [C]
    threshold: np.ndarray  # [C]: a record is predicted positive at this probability or above


def calibrated(scores: np.ndarray, slope: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """Float64 probabilities [..., C] for scores [..., C]."""
    logits = np.asarray(scores, dtype=np.float64) * slope + intercept
    # The logistic function rounds to 1 past 37, which would tie records. Past 12 (0.999994), logits grow slowly.
    inner = np.clip(logits, -12, 12)
    logits = inner + np.sign(logits) * np.log1p(np.abs(logits - inner))
    return 1 / (1 + np.exp(-logits))


def fit_calibration(scores: np.ndarray, labels: np.ndarray) -> Calibration:
    """Platt scaling and the best F1 threshold for each class, from validation scores [N, C] and labels [N, C]."""
    scores, labels = checked(scores, labels)
    slope, intercept = np.array([_platt(*column) for column in zip(scores.T, labels.T, strict=True)]).T.copy()
    probabilities = calibrated(scores, slope, intercept)
    threshold = [_best_threshold(*column) for column in zip(probabilities.T, labels.T, strict=True)]
    return Calibration(slope, intercept, np.array(threshold))


def _platt(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    if not len(scores):
        return _LEAST_SLOPE, 0.0
    positives = labels.sum()
    # Platt's soft targets keep the fit finite for a class that is separable or has one positive.
    targets = np.where(labels, (positives + 1) / (positives + 2), 1 / (len(labels) - positives + 2))
    centre, scale = scores.mean(), scores.std() if np.ptp(scores) > 0 else 1.0
    standard = (scores - centre) / scale
    flat = np.array([_LEAST_SLOPE, np.log(targets.mean() / (1 - targets.mean()))])
    fitted = _newton(np.column_stack([standard, np.ones_like(standard)]), targets, flat) if np.ptp(scores) else flat
    # A negative slope would turn a class below chance into one above it, by reading the labels.
    slope, intercept = fitted if fitted[0] > _LEAST_SLOPE else flat
    return slope / scale, intercept - slope * centre / scale


def _newton(design: np.ndarray, targets: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Minimise the logistic loss, halving any step that would raise it."""

    def loss(weights: np.ndarray) -> float:
        logits = design @ weights
        return float(np.mean(np.logaddexp(0, logits) - targets * logits))

    weights, lowest = start, loss(start)
    for _ in range(100):
        fitted = (1 + np.tanh(design @ weights / 2)) / 2
        curvature = design.T * (fitted * (1 - fitted)) @ design + 1e-9 * np.eye(2)
        step = np.linalg.solve(curvature, design.T @ (fitted - targets))
        while (tried := loss(weights - step)) > lowest:
            step /= 2
        weights, lowest = weights - step, tried
        if np.abs(step).max() < 1e-8:
            break
    return weights


def _best_threshold(probabilities: np.ndarray, labels: np.ndarray) -> float:
    if not labels.any():
        return 0.5
    levels, level = np.unique(probabilities, return_inverse=True)
    hits, flagged = (np.cumsum(np.bincount(level, weights)[::-1])[::-1] for weights in (labels, None))
    best = int(np.argmax(hits / (flagged + labels.sum())))
    if best == 0:
        return 0.0
    # Midway to the next record, so that rounding on another machine flips no decision.
    return float(max((levels[best - 1] + levels[best]) / 2, np.nextafter(levels[best - 1], 1)))


def uncalibrated(probabilities: np.ndarray, slope: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """The logistic function of the scores that `calibrated` was given."""
    logits = np.log(probabilities) - np.log1p(-probabilities)
    inner = np.clip(logits, -12, 12)
    logits = inner + np.sign(logits) * np.expm1(np.abs(logits - inner))
    return calibrated((logits - intercept) / slope, np.ones(1), np.zeros(1))
