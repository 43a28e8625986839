from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


class ImageTower(nn.Module):
    """A timm model behind the resizing and normalising that it expects."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: Any, size_px: int | None, rgb: bool, fold_px: int) -> None:
        super().__init__()
        self.backbone = backbone.to(memory_format=torch.channels_last)
        self.size_px, self.fold_px = size_px, fold_px
        config = backbone.pretrained_cfg
        self.register_buffer("mean", torch.tensor(config["mean"] if rgb else [0.5]).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(config["std"] if rgb else [0.25]).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone(self.prepared(images))

    def prepared(self, images: Tensor) -> Tensor:
        if self.size_px:
            shrinks = max(images.shape[-2:]) > 1.01 * self.size_px
            images = nn.functional.interpolate(images, (self.size_px,) * 2, mode="bilinear", antialias=shrinks)
        images = (images - self.mean) / self.deviation
        if self.fold_px > 1:
            height, width = (length - length % self.fold_px for length in images.shape[-2:])
            images = nn.functional.pixel_unshuffle(images[..., :height, :width], self.fold_px)
        return images.contiguous(memory_format=torch.channels_last)

    def set_grad_checkpointing(self) -> None:
        self.backbone.set_grad_checkpointing()
