from __future__ import annotations

from typing import TYPE_CHECKING

from ecgclip_core.model.loss import MatchingLoss

if TYPE_CHECKING:
    from torch import Tensor


class Sigmoid(MatchingLoss):
    """A yes-or-no question for each ECG and text, so that findings do not compete."""

    bias: float = -4.0  # most answers are no

    def of_matches(self, logits: Tensor, matches: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(logits + self.bias, matches, reduction="sum") / len(logits)

    def describe(self) -> str:
        return "a sigmoid loss for each ECG and text"
