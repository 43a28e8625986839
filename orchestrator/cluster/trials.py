"""What a search and Ray Tune tell each other, in types that need no Ray."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Interval:
    """A dimension of a search. One of choices is given as their number."""

    low: float
    high: float
    log: bool
    whole: bool


@dataclass(frozen=True)
class Event:
    trial: str  # Tune's id
    point: dict[str, float] | None = None  # it has started, at this point
    epochs: int = 0  # or it has ended, after so many scores


class Tuner(Protocol):
    def start_tuning(self, options: dict[str, Any]) -> None:
        """`options` are the arguments of `tuning.Tuning`."""

    def tuning_news(self) -> tuple[list[Event], bool]:
        """What has happened since the last call, and whether that is all."""
