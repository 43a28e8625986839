"""Many sequences as one row, in which a prefix that they share stands once. Each token sees only its own ancestors."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np


class Tree:
    def __init__(self) -> None:
        self.items: list[Hashable] = []
        self.depths: list[int] = []
        self.paths: list[list[int]] = []  # of each sequence: where in the row its items are
        self._children: dict[tuple[int, Hashable], int] = {}

    def add(self, sequence: Sequence[Hashable]) -> None:
        path, parent = [], -1
        for depth, item in enumerate(sequence):
            parent = self._children.setdefault((parent, item), len(self.items))
            if parent == len(self.items):
                self.items.append(item)
                self.depths.append(depth)
            path.append(parent)
        self.paths.append(path)

    @cached_property
    def visible(self) -> np.ndarray:
        """[items, items]: whether each may attend to each. Ask once the tree is whole."""
        sees = np.eye(len(self.items), dtype=bool)
        for (parent, _), child in self._children.items():
            if parent >= 0:
                sees[child] |= sees[parent]
        return sees


def trees(sequences: Sequence[Sequence[Hashable]], most_items: int, most_sequences: int) -> Iterator[Tree]:
    """The sequences, in order. A row is closed once it is full, since attention costs the square of its length."""
    tree = Tree()
    for sequence in sequences:
        if len(tree.items) >= most_items or len(tree.paths) >= most_sequences:
            yield tree
            tree = Tree()
        tree.add(sequence)
    if tree.paths:
        yield tree
