"""Stored inputs on their way to the training device."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ecgclip_core.model.transfer import sent
from ecgclip_core.training.examples import Windows

SHARE_OF_GPU = 1 / 8  # of its free memory, at most: 1.9 GB of a 16 GB card


class Feed:
    """Holds the windows on a GPU if they fit. Otherwise each batch is read from the shards, through pinned memory."""

    def __init__(self, windows: Windows) -> None:
        self.windows = windows
        self._held: dict[torch.device, Tensor | None] = {}

    def _uploaded(self, device: torch.device) -> Tensor | None:
        shards, starts = self.windows.shards, self.windows.starts
        size = sum(shard.nbytes for shard in shards)
        if device.type != "cuda" or size > SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]:
            return None
        like = torch.tensor(shards[0][:0])
        whole = torch.empty(len(self.windows), *like.shape[1:], dtype=like.dtype, device=device)
        for start, shard in zip(starts, shards, strict=False):
            whole.narrow(0, int(start), len(shard)).copy_(torch.tensor(shard))
        return whole

    def take(self, indices: np.ndarray, device: torch.device) -> Tensor:
        if device not in self._held:
            self._held[device] = self._uploaded(device)
        if (whole := self._held[device]) is not None:
            return whole.index_select(0, sent(indices, device))
        return sent(self.windows.take(indices), device)
