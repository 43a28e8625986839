"""The settings that a search varies, and its budget."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ecgclip_core.errors import InputError
from ecgclip_core.recipe import Recipe


class Choice:
    """One of these values, which may be components."""

    def __init__(self, *values: Any) -> None:
        if len(values) < 2:
            raise InputError("A Choice needs at least two values, as in Choice(64, 128).")
        self.values = values

    def __repr__(self) -> str:
        return f"Choice{self.values!r}"


@dataclass(frozen=True)
class Range:
    """Both ends count. Two whole numbers give whole numbers."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise InputError(f"{self} needs low below high, and above zero if it is logarithmic.")

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


Space = Mapping[str, Choice | Range]
Point = dict[str, float]  # a number for each setting; for a Choice, the index of the value


@dataclass(frozen=True)
class SearchSpace:
    name: str
    base: Recipe
    space: Space
    trials: int = 20
    grace_epochs: int = 1  # no trial is pruned sooner
    reduction: int = 3  # at each rung, one trial in so many goes on

    def __post_init__(self) -> None:
        if not self.space or self.trials < 1 or self.grace_epochs < 1 or self.reduction < 2:
            raise InputError(
                "A search needs a space, at least one trial and one grace epoch, and a reduction of 2 or more."
            )

    def changes(self, point: Point) -> dict[str, Any]:
        return {
            name: kind.values[int(point[name])] if isinstance(kind, Choice) else point[name]
            for name, kind in self.space.items()
            if name in point
        }

    def corners(self) -> list[Point]:
        """Each end and each choice once, to find a bad setting before the search starts."""
        return [
            {name: value}
            for name, kind in self.space.items()
            for value in (range(len(kind.values)) if isinstance(kind, Choice) else (kind.low, kind.high))
        ]
