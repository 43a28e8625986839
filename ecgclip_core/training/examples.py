"""Stored inputs as training reads them."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence

import numpy as np


def first_windows(owners: np.ndarray) -> np.ndarray:
    """[records], from each window's record."""
    return np.flatnonzero(np.diff(owners, prepend=-1))


class EqualShares:
    """The same number of examples of each of `records`, however long it is: as many as the median one has windows."""

    def __init__(self, owners: np.ndarray, records: np.ndarray) -> None:
        self.firsts, self.counts = first_windows(owners)[records], np.bincount(owners)[records]
        self.each = int(np.median(self.counts)) if len(records) else 0

    def __len__(self) -> int:
        return self.each * len(self.counts)

    def windows(self, examples: np.ndarray) -> np.ndarray:
        """A record with another number of windows gives random ones, which follow from `examples`."""
        record, turn = np.divmod(examples, self.each)
        drawn = np.random.default_rng(zlib.crc32(examples.astype(np.int64).tobytes())).integers(self.counts[record])
        return self.firsts[record] + np.where(self.counts[record] == self.each, turn, drawn)


class Windows:
    """Shards, usually memory-mapped, read as one array [windows, ...]."""

    def __init__(self, shards: Sequence[np.ndarray], owners: np.ndarray) -> None:
        self.shards = shards
        self.owners = owners  # [windows]: each one's record, ascending
        self.firsts = first_windows(owners)
        self.starts = np.cumsum([0, *map(len, shards)])

    def __len__(self) -> int:
        return len(self.owners)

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
