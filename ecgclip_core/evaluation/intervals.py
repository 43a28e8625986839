"""95% intervals and p-values from independent sources of variance, each known to a few degrees of freedom."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

# Two-sided levels at which half-widths are tabulated. Intervals and p-values read the same table, so they agree.
_ALPHA = 0.05
_LEVELS = np.unique(np.concatenate([np.geomspace(1e-4, _ALPHA, 200), np.linspace(_ALPHA, 1, 200)]))[::-1]
_AT_ALPHA = int(np.flatnonzero(_LEVELS == _ALPHA)[0])
_MOST_DEGREES = 300  # past this, Student's t is within 0.5% of the normal at 95%


@dataclass(frozen=True)
class Variance:
    value: float
    degrees: float


def half_width(sources: Sequence[Variance]) -> float:
    return float(_half_widths(sources)[_AT_ALPHA])


def p_value(distance: float, sources: Sequence[Variance]) -> float:
    """The level at which the interval reaches `distance` from its centre; at least 0.0001."""
    return float(np.interp(distance, _half_widths(sources), _LEVELS)) if distance > 0 else 1.0


def bounded_interval(value: float, half: float, unit_variance: float) -> tuple[float, float]:
    """Wilson's interval for a value in 0 to 1, at the sample size that `half` implies. It leans away from the ends."""
    ratio = half**2 / unit_variance
    reach = math.sqrt(ratio * value * (1 - value) + ratio**2 / 4)
    low, high = ((value + ratio / 2 + side * reach) / (1 + ratio) for side in (-1, 1))
    return min(low, value), max(high, value)


def _half_widths(sources: Sequence[Variance]) -> np.ndarray:
    # Banerjee's rule. Pooling degrees of freedom, as Welch does, under-covers when two seeds agree by chance.
    squares = [source.value * _t_quantiles(round(min(source.degrees, _MOST_DEGREES))) ** 2 for source in sources]
    return np.sqrt(np.sum(squares, axis=0))


@cache
def _t_quantiles(degrees: int) -> np.ndarray:
    """Student's t at each level. Integrated here because importing SciPy takes longer than a whole card's intervals."""
    # With t = sqrt(degrees) * cot(angle), the density is proportional to sin(angle) ** (degrees - 1).
    angle = np.linspace(0, np.pi / 2, 4001)
    tail = np.append(0, np.cumsum(np.sin((angle[1:] + angle[:-1]) / 2) ** (degrees - 1)))
    return np.sqrt(degrees) / np.tan(np.interp(_LEVELS, tail / tail[-1], angle))
