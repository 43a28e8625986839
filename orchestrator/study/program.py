"""What the driver needs of any kind of study."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from orchestrator.engine.plan import Plan
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.step import Step
from orchestrator.records import Failure
from orchestrator.study.cohorts import Cohorts
from orchestrator.tracking.run import Snapshot


class Program(Protocol):
    name: str
    cohorts: Cohorts
    targets: Sequence[Step]  # what this invocation is to compute

    def upcoming(self) -> Sequence[Step]:
        """While it has more steps to ask for than its targets: some that are typical of them."""

    def advance(self, scheduler: Scheduler) -> None:
        """Called between the scheduler's ticks, to add or cancel steps."""

    def snapshot(self) -> Snapshot: ...

    def journal(self) -> dict[str, Any]:
        """What later commands, such as export, need to know."""


class Declared(Protocol):
    """What `main` needs of a study that is neither a grid nor a search."""

    name: str
    base: Any  # settings with a `cohort`

    def bring(self, flag: str, name: str, file: Path) -> None:
        """Takes what --weights or --scores names, or raises InputError."""

    def program(self, plan: Plan, cohorts: Cohorts) -> Program: ...


def common_fields(name: str, plan: Plan, cohorts: Cohorts) -> dict[str, Any]:
    """The parts of a study's record that every kind of study has."""
    options, private = cohorts.options, any(cohort.private for cohort in cohorts.usable())
    kept = [node for node in plan.nodes.values() if node.kept]
    flags = " and ".join(dict.fromkeys(flag for node in kept for flag in node.kept))
    disclosure = (
        f"{len(kept)} results ({', '.join(dict.fromkeys(node.step.kind for node in kept))}) were made by earlier code and "
        f"kept with {flags}. Running the study without that may give other numbers."
    )
    return {
        "name": name,
        "preset": options.preset,
        "synthetic": any(cohort.synthetic for cohort in cohorts.usable()),
        "evaluation_split": options.split,
        "seeds": options.seeds,
        "resamples": options.resamples,
        "command": options.public_command,
        "disclosures": (disclosure,) if kept else (),
        "failures": tuple(
            Failure(
                step=node.name, cause="Its log has the cause." if private else node.cause, log=f"logs/{node.id}.log"
            )
            for node in plan.nodes.values()
            if node.state == "failed"
        ),
    }
