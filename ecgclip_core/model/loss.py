from __future__ import annotations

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

    def describe(self) -> str:
        return repr(self)
