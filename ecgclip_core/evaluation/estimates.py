"""Macro values and paired differences with 95% intervals, from the measurements of one or more seeds.

docs/statistics.md states the method and its measured coverage.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.bootstrap import Measured
from ecgclip_core.evaluation.intervals import Variance, bounded_interval, half_width, p_value
from ecgclip_core.evaluation.metrics import METRICS

RARE_BELOW = 20  # positives

# The variance that one case typically adds, as a share of value * (1 - value). Set by simulated coverage.
_DISPERSION = {"auroc": 0.3, "auprc": 0.2, "f1": 0.2, "ece": 0.0}


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    p: float | None  # two-sided; only a difference has one
    seeds: int  # for a difference, of the side that has fewer
    spread: float | None  # standard deviation over seeds
    left_out: tuple[str, ...]
    rare: tuple[str, ...]


@dataclass(frozen=True)
class _Side:
    """One metric of one model on one slice, over the chosen classes."""

    values: np.ndarray  # [seeds] macro values
    deviations: np.ndarray  # [C, resamples] of the mean over seeds, centred
    cases: np.ndarray  # [C]
    unseen: np.ndarray  # [C] variance that the cases at hand cannot show
    excess: float


def usable_classes(measured: Sequence[Measured], min_positives: int = 1) -> tuple[str, ...]:
    """The classes that have a negative and at least `min_positives` positives in every measurement."""
    usable = [
        [one.classes[c] for c in np.flatnonzero((one.cases > 0) & (one.positives >= min_positives))] for one in measured
    ]
    return tuple(name for name in usable[0] if all(name in names for names in usable)) if usable else ()


def estimate(seeds: Sequence[Measured], metric: str, classes: Sequence[str] | None = None) -> Estimate | None:
    """The macro average over the usable ones of `classes`, averaged over seeds. None if no class is usable."""
    used, left_out, rare = _sorted_classes(seeds, metric, classes)
    if not used:
        return None
    side = _side(seeds, metric, used)
    value, cases = float(side.values.mean()), int(side.cases.sum())
    sources = [_sampling_variance(side.deviations, side.unseen, side.cases), *seed_variance(side.values)]
    low, high = bounded_interval(value, half_width(sources), float(unit_variance(value, cases, pad=0.1)))
    spread = float(side.values.std(ddof=1)) if len(seeds) > 1 else None
    return Estimate(value, max(low - side.excess, 0.0), min(high, 1.0), None, len(seeds), spread, left_out, rare)


def difference(
    first: Sequence[Measured], second: Sequence[Measured], metric: str, classes: Sequence[str] | None = None
) -> Estimate | None:
    """First minus second, over the classes that they share. Sides with equally many seeds are paired in order."""
    used, left_out, rare = _sorted_classes([*first, *second], metric, classes)
    if not (used and first and second):
        return None
    a, b = _side(first, metric, used), _side(second, metric, used)
    value = float(a.values.mean() - b.values.mean())
    by_seed = [a.values - b.values] if len(first) == len(second) else [a.values, b.values]
    agreement = _agreement(a, b)
    unseen = (a.unseen + b.unseen) * (1 - agreement)
    sources = [_sampling_variance(a.deviations - b.deviations, unseen, np.minimum(a.cases, b.cases))]
    sources += [source for values in by_seed for source in seed_variance(values)]

    # Bias cancels only as far as the sides move together: a smaller slice has more of it.
    cancelled = agreement * min(a.excess, b.excess)
    least, most = value - (a.excess - cancelled), value + (b.excess - cancelled)
    half = half_width(sources)
    low, high, p = max(least - half, -1.0), min(most + half, 1.0), p_value(max(least, -most), sources)
    variances = [values.var(ddof=1) for values in by_seed if len(values) > 1]
    spread = float(np.sqrt(sum(variances))) if variances else None
    return Estimate(value, low, high, p, min(len(first), len(second)), spread, left_out, rare)


def holm(ps: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    order = np.argsort(ps, kind="stable")
    adjusted = np.empty(len(ps))
    adjusted[order] = np.maximum.accumulate(np.asarray(ps, dtype=np.float64)[order] * np.arange(len(ps), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _sorted_classes(
    measured: Sequence[Measured], metric: str, classes: Sequence[str] | None
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """The classes that are used, those left out, and the rare ones among the used."""
    if metric not in METRICS:
        raise InputError(f"There is no metric {metric!r}. Choose from {', '.join(METRICS)}.")
    if len({one.draws.shape[-1] for one in measured}) > 1:
        raise InputError("The measurements have different numbers of resamples. Make them all with the same number.")
    asked = dict.fromkeys((name for one in measured for name in one.classes) if classes is None else classes)
    usable, common = usable_classes(measured), usable_classes(measured, RARE_BELOW)
    used = tuple(name for name in asked if name in usable)
    return used, tuple(name for name in asked if name not in usable), tuple(name for name in used if name not in common)


def _side(seeds: Sequence[Measured], metric: str, classes: tuple[str, ...]) -> _Side:
    m = METRICS.index(metric)
    chosen = [(one, [one.classes.index(name) for name in classes]) for one in seeds]
    points = np.array([one.point[m, columns] for one, columns in chosen])
    cases = np.min([one.cases[columns] for one, columns in chosen], axis=0)
    deviations = np.zeros((len(classes), seeds[0].draws.shape[-1]), np.float32)
    for one, columns in chosen:
        deviations += one.draws[m, columns]
    deviations -= deviations.mean(axis=1, keepdims=True)
    # Over k cases the Bayesian bootstrap's variance is (k - 1) / (k + 1) of the true one: nothing at all for one case.
    # Scaling brings it to (k - 1) / k, and one typical case supplies the missing share.
    deviations *= (np.sqrt((cases + 1) / cases) / len(seeds)).astype(np.float32)[:, None]
    unseen = _DISPERSION[metric] * unit_variance(points.mean(axis=0), cases, pad=0.5) / cases**2
    excess = float(np.mean([one.excess[m, columns] for one, columns in chosen]))
    return _Side(points.mean(axis=1), deviations, cases, unseen, excess)


def unit_variance(value: np.ndarray | float, cases: np.ndarray | int, pad: float) -> np.ndarray | float:
    """value * (1 - value), with `pad` cases added at each end so that a perfect score is not taken as certain."""
    shrunk = (value * cases + pad) / (cases + 2 * pad)
    return shrunk * (1 - shrunk)


def _sampling_variance(deviations: np.ndarray, unseen: np.ndarray, cases: np.ndarray) -> Variance:
    """The macro's variance over test sets, with Welch's degrees of freedom: few, if a rare class dominates."""
    total = float(deviations.mean(axis=0).var(ddof=1) + unseen.sum() / len(cases) ** 2)
    by_class = _covariance(deviations, deviations) + unseen
    if not by_class.any():
        return Variance(0.0, np.inf)
    degrees = cases + 1
    return Variance(total, float(by_class.sum() ** 2 / (by_class**2 / (degrees + 2)).sum() - 2))


def seed_variance(values: np.ndarray) -> list[Variance]:
    return [Variance(float(values.var(ddof=1)) / len(values), len(values) - 1)] if len(values) > 1 else []


def _agreement(a: _Side, b: _Side) -> float:
    """How far the two sides move together: 1 for a model and itself, about 0 for separate patients."""
    pairs = (a, b), (a, a), (b, b)
    shared, first, second = (a.cases * b.cases @ _covariance(x.deviations, y.deviations) for x, y in pairs)
    # The constant keeps rounding error from passing for agreement where neither side varies.
    return float(np.clip(2 * shared / (first + second), 0, 1)) if first + second > 1e-9 else 0.0


def _covariance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.vecdot(first, second).astype(np.float64) / first.shape[1]
