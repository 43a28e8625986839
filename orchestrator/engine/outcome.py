"""How an attempt at a step ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.engine.demand import Peak
from orchestrator.engine.step import Facts

# "step": its own code failed, and would fail again. "passing": a worker, a node or the store went away.
# "memory" and "gpu memory": there was too little, which may be the doing of the steps beside it.
# "paused": it was asked to, and has written a checkpoint.
Fault = Literal["step", "passing", "memory", "gpu memory", "paused"]


class StepError(Exception):
    def __init__(self, cause: str, trace: str, fault: Fault = "step") -> None:
        super().__init__(cause, trace, fault)
        self.cause, self.trace, self.fault = cause, trace, fault


class ClusterLostError(Exception):
    """Nothing more can run."""


@dataclass(frozen=True)
class Outcome:
    facts: Facts
    seconds: float
    hardware: str
    peak: Peak = Peak()  # noqa: RUF009
    versions: dict[str, str] = field(default_factory=dict)  # of the worker's libraries
