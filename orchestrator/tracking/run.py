"""A run as it should stand in MLflow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.records import StudyRecord

Status = Literal["finished", "running", "failed", "stopped"]
STUDY = "study"  # in place of a key, it stands for the study's own run


@dataclass(frozen=True, kw_only=True)
class Run:
    key: str  # equal keys are one run, however often and from wherever they are synced
    name: str
    status: Status
    params: Mapping[str, str] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    history: Sequence[Mapping[str, float]] = ()  # each with its "epoch"
    metrics: Mapping[str, float] = field(default_factory=dict)
    files: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)  # uploaded again only when the run changes
    parent: str = ""
    elsewhere: bool = False  # another driver is running its step, and records it


@dataclass(frozen=True)
class Snapshot:
    """Where the study's record names a run, it holds that run's key. Syncing puts MLflow's ids in their place."""

    key: str
    study: StudyRecord
    runs: Sequence[Run]
