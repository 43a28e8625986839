"""Stored inputs as training reads them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np


class Windows:
    """Shards, usually memory-mapped, read as one array [windows, ...]."""

    def __init__(self, shards: Sequence[np.ndarray], owners: np.ndarray) -> None:
        self.shards = shards
        self.owners = owners  # [windows]: each one's record, ascending
        self.starts = np.cumsum([0, *map(len, shards)])

    def __len__(self) -> int:
        return len(self.owners)

    def firsts(self) -> np.ndarray:
        """[records]: each one's first window."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def take(self, indices: np.ndarray) -> np.ndarray:
        holders = np.searchsorted(self.starts, indices, side="right") - 1
        return np.stack(
            [self.shards[shard][row] for shard, row in zip(holders, indices - self.starts[holders], strict=True)]
        )

    def batches(self, indices: np.ndarray | None = None, size: int = 64) -> Iterator[np.ndarray]:
        chosen = np.arange(len(self)) if indices is None else indices
        return (self.take(chosen[start : start + size]) for start in range(0, len(chosen), size))


def repeated_windows(sample: np.ndarray, owners: np.ndarray) -> Windows:
    """A few stored windows over and over, in place of as many as `owners` has."""
    return Windows([sample[: len(owners) - start] for start in range(0, len(owners), len(sample))], owners)
