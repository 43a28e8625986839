"""Whether a training run failed to learn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

COLLAPSED_SPREAD = 0.02  # of unit vectors
NOISE = 0.01  # of the loss. A fall by less is none


def has_collapsed(
    history: Sequence[Mapping[str, float]], best_epoch: int, chance: float | None = None, *, began_trained: bool = False
) -> bool:
    """`chance` is the loss of a model that knows nothing. One that began trained may have had nothing left to learn."""
    losses = [epoch["train_loss"] for epoch in history]
    is_flat = len(losses) > 1 and not began_trained and min(losses[1:]) > losses[0] - NOISE * abs(losses[0])
    # The first epoch's mean holds the steps before any learning.
    is_at_chance = len(losses) > 1 and chance is not None and min(losses) > (1 - NOISE) * chance
    return is_flat or is_at_chance or history[best_epoch - 1].get("embedding_spread", 1) < COLLAPSED_SPREAD
