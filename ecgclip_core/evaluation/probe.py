"""Linear probes: one L2 logistic regression per class on fixed features, with a penalty chosen on validation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.metrics import macro_auroc, scorable

PENALTIES = (1e4, 1e3, 1e2, 1e1, 1.0, 0.1)  # 1 / C in scikit-learn's terms; each fit starts from the one before
_OVERFITTED = 0.002  # weaker penalties are not tried once validation AUROC is this far below its best
_OLDEST_YEARS = 90  # cohorts do not disclose ages over 89


@dataclass(frozen=True, eq=False)
class Probe:
    weights: np.ndarray  # [D, C], on the features as given
    intercept: np.ndarray  # [C]
    penalty: float

    def scores(self, x: np.ndarray) -> np.ndarray:
        """Logits [N, C] for features [N, D]."""
        # A matrix product may round equal rows differently, which would break their tie by position.
        return np.vecdot(np.ascontiguousarray(x, np.float64)[:, None], self.weights.T.copy()) + self.intercept


def linear_probe(
    train_x: np.ndarray,
    train_y: np.ndarray,
    validation_x: np.ndarray,
    validation_y: np.ndarray,
    *,
    share: float = 1.0,
    groups: np.ndarray | Sequence[object] | None = None,
    seed: int = 0,
) -> Probe:
    """Fit features [N, D] to labels [N, C], on a seeded `share` of the training records, or of their `groups` [N]."""
    train_x, train_y = _checked("training", train_x, train_y)
    validation_x, validation_y = _checked("validation", validation_x, validation_y)
    chosen = labelled_subset(len(train_x), share, groups, seed)
    x, y = train_x[chosen].astype(np.float64), train_y[chosen]
    centre, scale = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    x -= centre
    x /= scale
    # The penalty is the same in any rotation; along the principal axes the curvature is nearly diagonal.
    standard = x.astype(np.float32)
    axes = np.linalg.eigh((standard.T @ standard).astype(np.float64))[1]
    design = np.column_stack([standard @ axes.astype(np.float32), np.ones(len(x), np.float32)])

    prevalence = (y.sum(axis=0) + 0.5) / (len(y) + 1)
    fitted = np.zeros((design.shape[1], y.shape[1]))
    fitted[-1] = np.log(prevalence / (1 - prevalence))
    learnable = scorable(y)
    tried: list[tuple[float, Probe]] = []
    for penalty in PENALTIES:
        if len(learnable):
            fitted[:, learnable] = _fit(design, y[:, learnable], penalty, fitted[:, learnable])
        weights = axes @ fitted[:-1] / scale[:, None]
        probe = Probe(weights, fitted[-1] - centre @ weights, penalty)
        tried.append((macro_auroc(probe.scores(validation_x), validation_y), probe))
        best_auroc, best = max(tried, key=lambda pair: pair[0])
        if tried[-1][0] < best_auroc - _OVERFITTED:
            break
    return best


def labelled_subset(records: int, share: float, groups: np.ndarray | Sequence[object] | None, seed: int) -> np.ndarray:
    """A mask [records] of whole groups that hold `share` of the records. A smaller share lies within a larger one."""
    if not 0 < share <= 1:
        raise InputError(f"A probe cannot use a share of {share} of the labels. Give one above 0 and at most 1.")
    if groups is not None and len(groups) != records:
        raise InputError(f"There are {len(groups):,} groups for {records:,} training records. Give one per record.")
    ids = np.arange(records) if groups is None else np.asarray(groups).astype(str)
    _, group, sizes = np.unique(ids, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    return np.isin(group, order[: np.searchsorted(np.cumsum(sizes[order]), round(share * records)) + 1])


def age_and_sex_features(age: np.ndarray, sex: Sequence[str | None]) -> np.ndarray:
    """[N, 4]: age, whether it is unknown, male, female. Each row depends on its own record alone."""
    years = np.minimum(np.asarray(age, dtype=np.float64), _OLDEST_YEARS)
    male, female = ([value == name for value in sex] for name in ("male", "female"))
    # An unknown age stands at 60, a typical patient's, for cohorts whose training split has none to learn from.
    return np.column_stack([np.nan_to_num(years - 60), np.isnan(years), male, female])


def _fit(design: np.ndarray, labels: np.ndarray, penalty: float, start: np.ndarray) -> np.ndarray:
    """Weights [D + 1, C] that minimise the summed log loss plus penalty / 2 * |w|^2. The last row is the intercept."""
    from scipy.optimize import minimize

    ridge = np.append(np.full(len(start) - 1, penalty), 0)[:, None]
    sign = np.where(labels, -1, 1).astype(np.float32)

    def errors(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each record's log loss, and the probability given to its wrong label."""
        margin = sign * (design @ weights.astype(np.float32))
        # Clipped, because subnormal numbers slow the matrix product many times over.
        margin = np.maximum(margin, -40, out=margin)
        loss = np.maximum(margin, 0) + np.log1p(np.exp(-np.abs(margin)))
        return loss, np.exp(margin - loss)

    wrong = errors(start)[1]
    step = 1 / np.sqrt(np.square(design).T @ (wrong * (1 - wrong)) + ridge + 1e-6)

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = start + step * scaled.reshape(start.shape)
        loss, wrong = errors(weights)
        gradient = design.T @ (sign * wrong) + ridge * weights
        return loss.sum(dtype=np.float64) + (ridge * weights**2).sum() / 2, (step * gradient).ravel()

    # The unknowns are in standard errors, so the tolerance is a small fraction of the fit's own uncertainty.
    options = {"gtol": 0.005, "ftol": 0, "maxiter": 500}
    result = minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return start + step * result.x.reshape(start.shape)


def _checked(split: str, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.asarray(x), np.asarray(y, dtype=bool)
    if x.ndim != 2 or y.ndim != 2 or len(x) != len(y) or not len(x):
        raise InputError(
            f"A probe's {split} features have shape {x.shape} and its labels {y.shape}. "
            "Give [records, features] and [records, classes], with at least one record."
        )
    if not np.isfinite(x).all():
        raise InputError(f"A probe's {split} features hold NaN or infinity. Check the model: it may have diverged.")
    return x, y
