from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from ecgclip_core.model.loss import MatchingLoss
from ecgclip_core.text.findings import STANDARD_FINDINGS

if TYPE_CHECKING:
    from torch import Tensor


class Sigmoid(MatchingLoss):
    """A yes-or-no question for each ECG and text, so that findings do not compete."""

    bias: float = -4.0  # most answers are no
    # Of a text that is no standard finding. Most terms are a reporter's habits, and would take up most of the model.
    other_weight: float = Field(default=1.0, gt=0, le=1)

    def of_matches(self, logits: Tensor, matches: Tensor, texts: Sequence[str]) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        from ecgclip_core.model.transfer import sent

        weights = sent([1.0 if text in STANDARD_FINDINGS else self.other_weight for text in texts], logits.device)
        return binary_cross_entropy_with_logits(logits + self.bias, matches, weights, reduction="sum") / len(logits)

    def describe(self) -> str:
        return (
            "a sigmoid loss for each ECG and text"
            + f", in which all but the standard findings weigh {self.other_weight:g}" * (self.other_weight < 1)
        )
