"""The linear layer that makes a token of each patch of an ECG."""

from __future__ import annotations

import torch
from torch import Tensor, nn


def _length(centred: Tensor) -> Tensor:
    return centred.square().sum(-1).mean().sqrt().clamp_min(1e-6)


class Projection(nn.Module):
    """Its input is standardised, which is affine, and lets one learning rate serve patches of any size.

    With `gates`, it also gets the patch multiplied by each of so many fixed, random views of the question. It is then
    linear in the ECG for any one question, but can read the ECG differently for each.
    """

    centre: Tensor
    scale: Tensor
    gist_centre: Tensor
    views: Tensor

    def __init__(self, patches: Tensor, questions: Tensor, gates: int, start: Tensor, spread: float) -> None:
        super().__init__()
        self.register_buffer("centre", patches.mean(0))
        self.register_buffer("scale", _length(patches - self.centre))
        self.register_buffer("gist_centre", questions.mean(0))
        views = torch.randn(questions.shape[1], gates)
        length = _length((questions - self.gist_centre) @ views)
        self.register_buffer("views", views / length * (length > 1e-4))  # one question alone has nothing to gate
        self.linear = nn.Linear(patches.shape[2] * (1 + gates), len(start))
        nn.init.normal_(self.linear.weight, std=spread)
        self.linear.bias.data.copy_(start)

    def forward(self, patches: Tensor, chosen: tuple[Tensor, Tensor], questions: Tensor) -> Tensor:
        """[tokens, width] for the chosen (ECG, patch) pairs of `patches` [ECGs, patches, values]."""
        values = ((patches - self.centre) / self.scale)[chosen]
        gates = nn.functional.pad((questions - self.gist_centre) @ self.views, (1, 0), value=1.0)
        return self.linear((gates[:, :, None] * values[:, None]).flatten(1))
