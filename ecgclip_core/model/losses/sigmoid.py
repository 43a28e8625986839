from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ecgclip_core.model.loss import MatchingLoss

if TYPE_CHECKING:
    from torch import Tensor


class Sigmoid(MatchingLoss):
    """A yes-or-no question for each ECG and text, so that findings do not compete."""

    bias: float = -4.0  # most answers are no
    balance: float = Field(default=0, ge=0, le=1)  # a yes counts for (batch / the text's yeses in it) to this power

    def of_matches(self, logits: Tensor, matches: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        weights = (len(logits) / matches.sum(0).clamp_min(1)) ** self.balance
        return binary_cross_entropy_with_logits(logits + self.bias, matches, pos_weight=weights, reduction="sum") / len(
            logits
        )

    def describe(self) -> str:
        return "a sigmoid loss for each ECG and text"
