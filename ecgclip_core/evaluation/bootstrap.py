"""Measure one model on one slice: per-class metrics, and their values under a Bayesian bootstrap of patients.

A resample gives every patient a positive random weight, so none loses a class, however rare.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.metrics import METRICS, Tally, checked, point_metrics, scorable, tally, weighted_metrics

_BLOCK = 128  # resamples held at once, which bounds memory and keeps the weights in cache
_NOISE_SE = 2.5  # a calibration gap within this many standard errors of zero may be noise alone


@dataclass(frozen=True, eq=False)
class Measured:
    """Metrics are NaN for a class with no positives or no negatives in the slice."""

    classes: tuple[str, ...]
    n: int  # records in the slice
    positives: np.ndarray  # [C] records
    cases: np.ndarray  # [C] patients on the class's smaller side, positive or negative
    point: np.ndarray  # [metrics, C] float64
    excess: np.ndarray  # [metrics, C]: how much of the point may be small-sample bias
    draws: np.ndarray  # [metrics, C, resamples] float32

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Everything but the class names, as safetensors takes it."""
        return {name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAYS}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], classes: Sequence[str]) -> Measured:
        if len(classes) != len(arrays["positives"]):
            raise InputError(
                f"{len(classes)} class names were given for a measurement of {len(arrays['positives'])} classes. "
                "Give the names that it was made with."
            )
        return cls(tuple(classes), int(arrays["n"].item()), **{name: arrays[name] for name in _ARRAYS if name != "n"})


_ARRAYS = tuple(field.name for field in fields(Measured) if field.name != "classes")


def measure(
    probabilities: np.ndarray,
    labels: np.ndarray,
    thresholds: np.ndarray,
    patients: np.ndarray | Sequence[object],
    include: np.ndarray | None = None,
    *,
    classes: tuple[str, ...],
    resamples: int = 2000,
    seed: int = 0,
) -> Measured:
    """Measure probabilities [N, C] against labels [N, C], on the records that the mask `include` [N] keeps.

    Resamples depend only on the seed and the whole cohort's set of `patients` [N], so models and slices that are
    measured separately are paired.
    """
    probabilities, labels = checked(probabilities, labels)
    include = np.ones(len(labels), bool) if include is None else np.asarray(include)
    thresholds = np.asarray(thresholds, dtype=np.float64)
    ids, patient = np.unique(np.asarray(patients).astype(str), return_inverse=True)
    _check(probabilities, thresholds, patient, include, classes, resamples)

    probabilities, labels = probabilities[include], labels[include]
    present, patient = np.unique(patient[include], return_inverse=True)
    cases = np.zeros(len(classes), np.int64)
    point, excess = np.full((2, len(METRICS), len(classes)), np.nan)
    tallies = {}
    for c in scorable(labels):
        sums = tally(probabilities[:, c], labels[:, c], thresholds[c], patient)
        cases[c] = min(np.count_nonzero(np.bincount(patient[side])) for side in (labels[:, c], ~labels[:, c]))
        point[:, c], excess[:, c] = point_metrics(sums), _excess(sums, len(labels))
        tallies[c] = replace(sums, gap=sums.gap.astype(np.float32))

    draws = np.full((len(METRICS), len(classes), resamples), np.nan, np.float32)
    for block, weights in patient_weights(ids, present, resamples, seed):
        for c, sums in tallies.items():
            draws[:, c, block] = weighted_metrics(sums, weights)
    return Measured(tuple(classes), len(labels), labels.sum(axis=0), cases, point, excess, draws)


def patient_weights(
    ids: np.ndarray, present: np.ndarray, resamples: int, seed: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of weights [present, resamples]. The ids enter the seed, so that different cohorts are independent."""
    cohort = int.from_bytes(hashlib.sha256("\0".join(ids.tolist()).encode()).digest()[:8])
    generator = np.random.default_rng([seed, cohort])
    for start in range(0, resamples, _BLOCK):
        size = min(_BLOCK, resamples - start)
        weights = generator.standard_exponential((len(ids), size), dtype=np.float32)[present]
        # A float32 draw is exactly zero now and then, which would lose a class of one patient.
        yield slice(start, start + size), np.maximum(weights, 1e-7, out=weights)


def _excess(sums: Tally, records: int) -> np.ndarray:
    """[metrics]: an allowance for the upward bias of AUPRC and ECE, which resampling does not reveal."""
    positive = sums.positive.sum(axis=1).astype(np.float64)
    hits = np.cumsum(positive)
    flagged = hits + np.cumsum(sums.negative.sum(axis=1))[:-1]
    # The precision at a positive counts that positive itself: compare with the precision among the others.
    among_others = np.where(flagged > 1, (hits - 1) / np.maximum(flagged - 1, 1), 0.5)
    auprc = np.average(hits / flagged - among_others, weights=positive)
    # ECE adds up absolute gaps, so noise never cancels.
    gap, standard_error = np.abs(sums.gap.sum(axis=1)), np.sqrt(sums.gap.power(2).sum(axis=1))
    ece = gap[gap < _NOISE_SE * standard_error].sum() / records
    return np.array([{"auprc": auprc, "ece": ece}.get(metric, 0.0) for metric in METRICS])


def _check(
    probabilities: np.ndarray,
    thresholds: np.ndarray,
    patient: np.ndarray,
    include: np.ndarray,
    classes: tuple[str, ...],
    resamples: int,
) -> None:
    records, columns = probabilities.shape
    if ((probabilities < 0) | (probabilities > 1)).any():
        raise InputError(
            f"Probabilities run from {probabilities.min():g} to {probabilities.max():g}, outside 0 to 1. "
            "Calibrate the scores first."
        )
    if len(classes) != columns or len(set(classes)) != columns:
        raise InputError(f"The classes {classes} do not name {columns} columns. Give each column a name of its own.")
    if thresholds.shape != (columns,) or np.isnan(thresholds).any():
        raise InputError(f"The thresholds {thresholds} do not fit {columns} classes. Give one number per class.")
    if patient.shape != (records,):
        raise InputError(f"There are {patient.size:,} patient ids for {records:,} records. Give one per record.")
    if include.shape != (records,) or include.dtype != bool:
        raise InputError(f"The slice is {include.dtype} of shape {include.shape}. Give one boolean per record.")
    if resamples < 2:
        raise InputError(f"An interval cannot be drawn from {resamples} resamples. Use more; 2,000 is usual.")
