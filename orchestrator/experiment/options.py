from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ecgclip_core.data.cohort import Split
from ecgclip_core.data.source import Source


@dataclass(frozen=True, kw_only=True)
class Options:
    """How one invocation runs a study."""

    preset: str
    data: Path | None = None
    seeds: int = 1
    trials: int | None = None
    resamples: int = 2000
    overrides: Mapping[str, Any] = field(default_factory=dict)
    weights: tuple[tuple[str, Path], ...] = ()  # by name, as are the scores
    scores: tuple[tuple[str, Path], ...] = ()
    externals: tuple[Source, ...] = ()
    base: Path | None = None  # this and the next are already in the preset's recipe
    init_from: Path | None = None
    only: tuple[str, ...] = ()
    force: tuple[str, ...] = ()
    keep_stale: bool = False
    keep_edited: tuple[str, ...] = ()
    exports: bool = False
    accept_partial: tuple[str, ...] = ()
    validation_only: bool = False
    wait_for_resources: bool = False
    max_hours: float | None = None
    checkpoint_s: float | None = None
    variant: str = ""  # runs of a study with equal variants supersede each other
    command: str = ""  # as typed, for the store
    public_command: str = ""  # without this machine's paths, for MLflow and the card

    @property
    def split(self) -> Split:
        """The split that is reported."""
        return "validation" if self.validation_only else "test"
