from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from ecgclip_core.settings import Component

if TYPE_CHECKING:
    from torch import Tensor


class Loss(Component):
    temperature: float = Field(default=0.07, ge=0.01)  # where the learnable temperature starts

    def __call__(self, ecgs: Tensor, texts: Tensor, scale: Tensor) -> Tensor:
        """Unit vectors [B, size] of the whole batch, from all workers; row i of each is a pair."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(ecgs, texts, scale).")

    def chance(self, batch_size: int) -> float | None:
        """The loss of a model that tells no pair from another, where that is known."""
        return None

    def describe(self) -> str:
        return repr(self)


class MatchingLoss(Loss):
    """A loss over ECGs and distinct texts, where an ECG may match several texts and a text several ECGs."""

    def of_matches(self, logits: Tensor, matches: Tensor, texts: Sequence[str]) -> Tensor:
        """Scaled similarities [ECGs, texts], and ones where the text is the ECG's."""
        raise NotImplementedError(f"{type(self).__name__} must define of_matches(logits, matches, texts).")
