"""The Bayesian bootstrap of patients, for per-class metrics and for any statistic of sums.

A resample gives every patient a positive random weight, so none loses a class, however rare.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.metric import Metric
from ecgclip_core.evaluation.metrics import TALLIED, Tally, checked, point_metrics, scorable, tally, weighted_metrics

Statistic = Callable[[np.ndarray], np.ndarray]  # sums [K, R] to values [R]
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


@dataclass(frozen=True, eq=False)
class Drawn:
    """One statistic of one model, with its resamples."""

    value: float
    draws: np.ndarray  # [resamples]
    n: int  # items
    cases: int  # patients that add to the sums: a precision rests only on those with a claim


class Resampler:
    """The weights of the patients of one list of items. All that it draws is paired.

    The ids enter the seed, so that different cohorts are independent.
    """

    def __init__(self, patients: np.ndarray | Sequence[object], resamples: int, seed: int = 0) -> None:
        self.ids, self.patient = np.unique(np.asarray(patients).astype(str), return_inverse=True)
        self.resamples, self.seed = resamples, seed

    def blocks(self, present: np.ndarray | slice) -> Iterator[tuple[slice, np.ndarray]]:
        """Of weights [present patients, resamples]."""
        cohort = int.from_bytes(hashlib.sha256("\0".join(self.ids.tolist()).encode()).digest()[:8])
        generator = np.random.default_rng([self.seed, cohort])
        for start in range(0, self.resamples, _BLOCK):
            size = min(_BLOCK, self.resamples - start)
            weights = generator.standard_exponential((len(self.ids), size), dtype=np.float32)[present]
            # A float32 draw is exactly zero now and then, which would lose a class of one patient.
            yield slice(start, start + size), np.maximum(weights, 1e-7, out=weights)

    @cached_property
    def weights(self) -> np.ndarray:
        """[patients, 1 + resamples]. The first column, of ones, gives the value itself."""
        return np.hstack([np.ones((len(self.ids), 1)), *(block for _, block in self.blocks(slice(None)))])

    def drawn(self, statistic: Statistic, counts: np.ndarray, include: np.ndarray | None = None) -> Drawn | None:
        """`counts` is [items, K]. None if there are fewer than two cases, or the statistic is undefined."""
        kept = slice(None) if include is None else include
        patient, sums = self.patient[kept], np.zeros((len(self.ids), counts.shape[1]))
        np.add.at(sums, patient, counts[kept])
        with np.errstate(all="ignore"):
            values = statistic(sums.T @ self.weights)
        cases = int(sums.any(1).sum())
        return (
            Drawn(float(values[0]), values[1:], len(patient), cases)
            if cases > 1 and np.isfinite(values).all()
            else None
        )

    def ratio(self, parts: np.ndarray, wholes: np.ndarray, include: np.ndarray | None = None) -> Drawn | None:
        return self.drawn(lambda sums: sums[0] / sums[1], np.column_stack([parts, wholes]).astype(float), include)

    def mean(self, values: np.ndarray, include: np.ndarray | None = None) -> Drawn | None:
        return self.ratio(values, np.ones(len(values)), include)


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
    resampler = Resampler(patients, resamples, seed)
    patient = resampler.patient
    _check(probabilities, thresholds, patient, include, classes, resamples)

    probabilities, labels = probabilities[include], labels[include]
    present, patient = np.unique(patient[include], return_inverse=True)
    cases = np.zeros(len(classes), np.int64)
    point, excess = np.full((2, len(TALLIED), len(classes)), np.nan)
    tallies = {}
    for c in scorable(labels):
        sums = tally(probabilities[:, c], labels[:, c], thresholds[c], patient)
        cases[c] = min(np.count_nonzero(np.bincount(patient[side])) for side in (labels[:, c], ~labels[:, c]))
        point[:, c], excess[:, c] = point_metrics(sums), _excess(sums, len(labels))
        tallies[c] = replace(sums, gap=sums.gap.astype(np.float32))

    draws = np.full((len(TALLIED), len(classes), resamples), np.nan, np.float32)
    for block, weights in resampler.blocks(present):
        for c, sums in tallies.items():
            draws[:, c, block] = weighted_metrics(sums, weights)
    return Measured(tuple(classes), len(labels), labels.sum(axis=0), cases, point, excess, draws)


def measure_by(
    metric: Metric,
    probabilities: np.ndarray,
    labels: np.ndarray,
    thresholds: np.ndarray,
    resampler: Resampler,
    include: np.ndarray,
) -> np.ndarray:
    """[C, 1 + resamples] of a metric that is not tallied: the value, then its resamples. NaN for an unusable class."""
    probabilities, labels = (array[include] for array in checked(probabilities, labels))
    found, patient = np.full((labels.shape[1], 1 + resampler.resamples), np.nan), resampler.patient[include]
    for start in range(0, found.shape[1], _BLOCK):
        weights = resampler.weights[patient, start : start + _BLOCK]
        for c in scorable(labels):
            found[c, start : start + _BLOCK] = metric.scores(probabilities[:, c], labels[:, c], thresholds[c], weights)
    if not np.isfinite(found[scorable(labels)]).all():
        raise InputError(f"The metric {metric.name} gave NaN or infinity.")
    return found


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
    return np.array([{"auprc": auprc, "ece": ece}.get(metric, 0.0) for metric in TALLIED])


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
