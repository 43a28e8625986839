"""A batch in parts, so that only one part's activations are held at a time, while the loss sees all of it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


@contextlib.contextmanager
def _spare_buffers(model: nn.Module) -> Iterator[None]:
    """So that BatchNorm does not count a part twice."""
    kept = [
        (module, name, buffer)
        for module in model.modules()
        if getattr(module, "track_running_stats", False)
        for name, buffer in module.named_buffers(recurse=False)
    ]
    for module, name, buffer in kept:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in kept:
            setattr(module, name, buffer)


def in_parts(model: nn.Module, compute: Callable[[slice], Tensor], count: int, parts: int) -> Tensor:
    """`compute` on slices of `count` items, joined. All but the last are computed again in the backward pass."""
    parts = min(parts, count)
    *earlier, last = (slice(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1)))
    if not earlier:
        return compute(last)
    # PyTorch replays a GPU's dropout only if one of the arguments is on that GPU.
    on_device = next(model.parameters()).new_empty(0)
    outputs = [
        checkpoint(
            lambda _, part: compute(part),
            on_device,
            part,
            use_reentrant=False,
            context_fn=lambda: (contextlib.nullcontext(), _spare_buffers(model)),
        )
        for part in earlier
    ]
    return torch.cat([*outputs, compute(last)])
