from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ecgclip_core.model.loss import MatchingLoss

if TYPE_CHECKING:
    from torch import Tensor


class MultiPositive(MatchingLoss):
    """InfoNCE in which records that say the same thing are not pushed apart."""

    def of_matches(self, logits: Tensor, matches: Tensor, texts: Sequence[str]) -> Tensor:
        by_ecg = (logits.log_softmax(1) * matches).sum(1) / matches.sum(1).clamp_min(1)
        by_text = (logits.log_softmax(0) * matches).sum() / matches.sum()
        return -(by_ecg.mean() + by_text) / 2

    def describe(self) -> str:
        return "InfoNCE with every matching text as a positive"
