"""Values and paired differences with 95% intervals, from the measurements of one or more seeds.

docs/statistics.md states the method and its measured coverage.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.bootstrap import Drawn, Measured
from ecgclip_core.evaluation.intervals import Variance, bounded_interval, half_width, p_value
from ecgclip_core.evaluation.metrics import TALLIED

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
    left_out: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()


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
    sources = [_sampling_variance(side.deviations, side.unseen, side.cases)]
    found = _value(side.values, sources, 1, unit_variance(value, cases, pad=0.1))
    return replace(found, low=max(found.low - side.excess, 0.0), left_out=left_out, rare=rare)


def difference(
    first: Sequence[Measured], second: Sequence[Measured], metric: str, classes: Sequence[str] | None = None
) -> Estimate | None:
    """First minus second, over the classes that they share. Sides with equally many seeds are paired in order."""
    used, left_out, rare = _sorted_classes([*first, *second], metric, classes)
    if not (used and first and second):
        return None
    a, b = _side(first, metric, used), _side(second, metric, used)
    agreement = _agreement(a, b)
    unseen = (a.unseen + b.unseen) * (1 - agreement)
    sources = [_sampling_variance(a.deviations - b.deviations, unseen, np.minimum(a.cases, b.cases))]
    # Bias cancels only as far as the sides move together: a smaller slice has more of it.
    cancelled = agreement * min(a.excess, b.excess)
    found = _difference(a.values, b.values, sources, 1, (a.excess - cancelled, b.excess - cancelled))
    return replace(found, left_out=left_out, rare=rare)


def pooled(seeds: Sequence[Drawn], top: float | None = None) -> Estimate:
    """The mean of a statistic over seeds. `top` is the upper end of a rate, such as 1 or 100."""
    values, cases = np.array([seed.value for seed in seeds]), min(seed.cases for seed in seeds)
    sources = _of_draws(np.mean([seed.draws for seed in seeds], axis=0), cases, top)
    return _value(values, sources, top, unit_variance(np.clip(values.mean() / (top or 1), 0, 1), cases, pad=0.5))


def contrast(first: Sequence[Drawn], second: Sequence[Drawn], top: float | None = None) -> Estimate:
    """First minus second, for a statistic."""
    a, b = (np.array([seed.value for seed in side]) for side in (first, second))
    draws = np.mean([seed.draws for seed in first], axis=0) - np.mean([seed.draws for seed in second], axis=0)
    found = _difference(a, b, _of_draws(draws, min(seed.cases for seed in (*first, *second)), top), top)
    return replace(found, seeds=max(len(a), len(b)))


def over_best(first: Sequence[Drawn], others: Sequence[Sequence[Drawn]], top: float | None) -> tuple[Estimate, int]:
    """First minus the best of the others, and which that is. It is significantly above only if it is above each."""
    contrasts = [contrast(first, other, top) for other in others]
    best = min(range(len(contrasts)), key=lambda index: contrasts[index].value)
    found = replace(contrasts[best], low=min(one.low for one in contrasts))
    return replace(found, p=max(one.p or 0.0 for one in contrasts)) if found.value > 0 else found, best


def _value(values: np.ndarray, sources: list[Variance], top: float | None, unit: np.ndarray | float) -> Estimate:
    """`values` has one for each seed, and `sources` are of test sampling."""
    value, half = float(values.mean()), half_width([*sources, *_seed_variance(values)])
    low, high = value - half, value + half
    if top:
        ends = bounded_interval(min(max(value / top, 0.0), 1.0), half / top, float(unit))
        low, high = max(ends[0], 0.0) * top, min(ends[1], 1.0) * top
    return Estimate(value, low, high, None, len(values), float(values.std(ddof=1)) if len(values) > 1 else None)


def _difference(
    first: np.ndarray,
    second: np.ndarray,
    sources: list[Variance],
    top: float | None,
    bias: tuple[float, float] = (0, 0),
) -> Estimate:
    """Sides with equally many seeds are paired in order. `bias` is how much too high each side may be."""
    value, by_seed = (
        float(first.mean() - second.mean()),
        [first - second] if len(first) == len(second) else [first, second],
    )
    sources = [*sources, *(source for values in by_seed for source in _seed_variance(values))]
    least, most, half, limit = value - bias[0], value + bias[1], half_width(sources), top or np.inf
    variances = [values.var(ddof=1) for values in by_seed if len(values) > 1]
    spread, p = float(np.sqrt(sum(variances))) if variances else None, p_value(max(least, -most), sources)
    return Estimate(value, max(least - half, -limit), min(most + half, limit), p, min(len(first), len(second)), spread)


def _of_draws(draws: np.ndarray, cases: int, top: float | None) -> list[Variance]:
    # Over k patients the Bayesian bootstrap's variance is (k - 1) / (k + 1) of the true one.
    sampling = Variance(float(draws.var(ddof=1)) * (cases + 1) / (cases - 1), cases - 1)
    # A rate that no patient departs from has no resampled variance, but one more patient might.
    return [sampling, Variance((top / (cases + 1)) ** 2 / 2, np.inf)] if top else [sampling]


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
    if metric not in TALLIED:
        raise InputError(f"There is no metric {metric!r}. Choose from {', '.join(TALLIED)}.")
    if len({one.draws.shape[-1] for one in measured}) > 1:
        raise InputError("The measurements have different numbers of resamples. Make them all with the same number.")
    asked = dict.fromkeys((name for one in measured for name in one.classes) if classes is None else classes)
    usable, common = usable_classes(measured), usable_classes(measured, RARE_BELOW)
    used = tuple(name for name in asked if name in usable)
    return used, tuple(name for name in asked if name not in usable), tuple(name for name in used if name not in common)


def _side(seeds: Sequence[Measured], metric: str, classes: tuple[str, ...]) -> _Side:
    m = TALLIED.index(metric)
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


def _seed_variance(values: np.ndarray) -> list[Variance]:
    return [Variance(float(values.var(ddof=1)) / len(values), len(values) - 1)] if len(values) > 1 else []


def _agreement(a: _Side, b: _Side) -> float:
    """How far the two sides move together: 1 for a model and itself, about 0 for separate patients."""
    pairs = (a, b), (a, a), (b, b)
    shared, first, second = (a.cases * b.cases @ _covariance(x.deviations, y.deviations) for x, y in pairs)
    # The constant keeps rounding error from passing for agreement where neither side varies.
    return float(np.clip(2 * shared / (first + second), 0, 1)) if first + second > 1e-9 else 0.0


def _covariance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.vecdot(first, second).astype(np.float64) / first.shape[1]
