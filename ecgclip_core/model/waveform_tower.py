from __future__ import annotations

import torch
from torch import Tensor, nn


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    # Two-dimensional, one row high: only those have the fast channels-last kernels.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, (1, kernel), (1, stride), (0, kernel // 2), bias=False), nn.BatchNorm2d(outputs)
    )


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.first = _convolution(inputs, outputs, kernel | 1, stride)
        self.second = _convolution(outputs, outputs, 3, 1)
        self.shortcut = _convolution(inputs, outputs, 1, stride) if stride > 1 or inputs != outputs else nn.Identity()

    def forward(self, signal: Tensor) -> Tensor:
        return (self.second(self.first(signal).relu_()) + self.shortcut(signal)).relu_()


class WaveformTower(nn.Module):
    def __init__(self, channels: int, widths: tuple[int, ...], blocks: int, kernel: int, stem_stride: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [_convolution(channels, widths[0], kernel | 1, stem_stride), nn.ReLU(inplace=True)]
        previous = widths[0]
        for stage, width in enumerate(widths):
            for block in range(blocks):
                layers.append(ResidualBlock(previous, width, kernel, 2 if stage and not block else 1))
                previous = width
        self.layers = nn.Sequential(*layers)

    def forward(self, signal: Tensor) -> Tensor:
        rows = signal.reshape(len(signal), -1, 1, signal.shape[-1]).contiguous(memory_format=torch.channels_last)
        features = self.layers(rows)[:, :, 0]
        return torch.cat([features.mean(-1), features.amax(-1)], 1)
