"""Collectives that also work when there is one process and no process group."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as distributed

Value = TypeVar("Value")


def rank_and_count() -> tuple[int, int]:
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def own_share(indices: np.ndarray) -> np.ndarray:
    rank, count = rank_and_count()
    return np.array_split(indices, count)[rank]


def gathered(local: torch.Tensor) -> torch.Tensor:
    """Every worker's rows, in rank order, with the gradient of a single worker on the whole batch.

    Each worker computes the same loss but reaches only its own rows. DDP then averages the shares where it should
    add them, so they are multiplied by the number of workers on the way back.
    """
    rank, count = rank_and_count()
    if count == 1:
        return local
    parts = [torch.empty_like(local) for _ in range(count)]
    distributed.all_gather(parts, local.detach().contiguous())
    parts[rank] = local.clone()
    if local.requires_grad:
        parts[rank].register_hook(lambda gradient: gradient * count)
    return torch.cat(parts)


def from_every_worker(value: Value) -> list[Value]:
    _, count = rank_and_count()
    if count == 1:
        return [value]
    values: list[Any] = [None] * count
    distributed.all_gather_object(values, value)
    return values


def share_buffers(model: torch.nn.Module) -> None:
    """Gives every worker the first one's BatchNorm statistics, which are the ones that are saved."""
    if rank_and_count()[1] > 1:
        saved = model.state_dict()
        for name, buffer in model.named_buffers():
            if name in saved:
                distributed.broadcast(buffer, 0)
