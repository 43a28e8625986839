from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ecgclip_core.model.loss import Loss

if TYPE_CHECKING:
    from torch import Tensor


class InfoNce(Loss):
    """Each ECG must pick its own caption out of the batch, and each caption its own ECG."""

    def __call__(self, ecgs: Tensor, texts: Tensor, scale: Tensor) -> Tensor:
        logits = scale * ecgs @ texts.T
        return -(logits.log_softmax(0).diagonal().mean() + logits.log_softmax(1).diagonal().mean()) / 2

    def chance(self, batch_size: int) -> float:
        return math.log(batch_size)

    def describe(self) -> str:
        return "symmetric InfoNCE"
