"""Which of a search's settings mattered."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from ecgclip_core.search.space import Choice, Point, Space

LEAST_TRIALS = 4


def importance(space: Space, scored: Sequence[tuple[Point, float]]) -> dict[str, float]:
    """Optuna's estimate, from each trial's best score. Pruned trials count, with the epochs that they had."""
    if len(scored) < LEAST_TRIALS or len({score for _, score in scored}) < 2:
        return {}
    import optuna
    from optuna import distributions

    kinds: dict[str, Any] = {
        name: distributions.CategoricalDistribution(list(range(len(kind.values))))
        if isinstance(kind, Choice)
        else distributions.FloatDistribution(kind.low, kind.high, log=kind.log)
        for name, kind in space.items()
    }
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize")
    study.add_trials([optuna.create_trial(params=point, distributions=kinds, value=score) for point, score in scored])
    with warnings.catch_warnings(action="ignore"):
        return {name: float(share) for name, share in optuna.importance.get_param_importances(study).items()}
