"""Intervals for statistics that are functions of sums over items: means, rates, precision, corpus BLEU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ecgclip_core.evaluation.bootstrap import patient_weights
from ecgclip_core.evaluation.estimates import Estimate, seed_variance, unit_variance
from ecgclip_core.evaluation.intervals import Variance, bounded_interval, half_width, p_value

Statistic = Callable[[np.ndarray], np.ndarray]  # sums [K, R] to values [R]


@dataclass(frozen=True, eq=False)
class Drawn:
    value: float
    draws: np.ndarray  # [resamples]
    n: int  # items
    cases: int  # patients that add to the sums: a precision rests only on those with a claim


class Resampler:
    """The Bayesian bootstrap of the patients of one list of items. All that it draws is paired."""

    def __init__(self, patients: Sequence[str], resamples: int) -> None:
        self.ids, self.patient = np.unique(np.asarray(patients, str), return_inverse=True)
        self.resamples = resamples

    @cached_property
    def weights(self) -> np.ndarray:
        blocks = patient_weights(self.ids, np.arange(len(self.ids)), self.resamples, 0)
        return np.hstack([np.ones((len(self.ids), 1)), *(block for _, block in blocks)])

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


def _sampling(draws: np.ndarray, cases: int) -> Variance:
    # Over k patients the Bayesian bootstrap's variance is (k - 1) / (k + 1) of the true one.
    return Variance(float(draws.var(ddof=1)) * (cases + 1) / (cases - 1), cases - 1)


def _unseen(cases: int, top: float | None) -> list[Variance]:
    """A rate that no patient departs from has no resampled variance, but one more patient might."""
    return [Variance((top / (cases + 1)) ** 2 / 2, np.inf)] if top else []


def pooled(seeds: Sequence[Drawn], top: float | None = None) -> Estimate:
    """The mean over seeds. `top` is the upper end of a rate, such as 1 or 100."""
    values, cases = np.array([seed.value for seed in seeds]), min(seed.cases for seed in seeds)
    sampling = _sampling(np.mean([seed.draws for seed in seeds], axis=0), cases)
    value, half = float(values.mean()), half_width([sampling, *seed_variance(values), *_unseen(cases, top)])
    low, high = value - half, value + half
    if top:
        share = min(max(value / top, 0.0), 1.0)
        ends = bounded_interval(share, half / top, float(unit_variance(share, cases, pad=0.5)))
        low, high = max(ends[0], 0.0) * top, min(ends[1], 1.0) * top
    return Estimate(value, low, high, None, len(seeds), float(values.std(ddof=1)) if len(seeds) > 1 else None, (), ())


def contrast(first: Sequence[Drawn], second: Sequence[Drawn], top: float | None = None) -> Estimate:
    """First minus second. Seeds are paired in order, and a side with one seed is set against each of the other's."""
    values = np.array([seed.value for seed in first]) - np.array([seed.value for seed in second])
    draws = np.mean([seed.draws for seed in first], axis=0) - np.mean([seed.draws for seed in second], axis=0)
    cases = min(seed.cases for seed in (*first, *second))
    sources = [_sampling(draws, cases), *seed_variance(values), *_unseen(cases, top)]
    value, half, limit = float(values.mean()), half_width(sources), top or np.inf
    spread = float(values.std(ddof=1)) if len(values) > 1 else None
    low, high = max(value - half, -limit), min(value + half, limit)
    return Estimate(value, low, high, p_value(abs(value), sources), len(values), spread, (), ())


def over_best(first: Sequence[Drawn], others: Sequence[Sequence[Drawn]], top: float | None) -> tuple[Estimate, int]:
    """First minus the best of the others, and which that is. It is significantly above only if it is above each."""
    contrasts = [contrast(first, other, top) for other in others]
    best = min(range(len(contrasts)), key=lambda index: contrasts[index].value)
    found = replace(contrasts[best], low=min(one.low for one in contrasts))
    return replace(found, p=max(one.p or 0.0 for one in contrasts)) if found.value > 0 else found, best
