"""An explanation study as its author writes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ecgclip_core.errors import InputError
from ecgclip_core.explain.recipe import ExplainRecipe
from orchestrator.engine.plan import Plan
from orchestrator.explain.program import ExplainProgram
from orchestrator.study.cohorts import Cohorts
from orchestrator.study.declaration import Changes, checked_name


@dataclass
class ExplainStudy:
    name: str
    base: ExplainRecipe
    backbones: Mapping[str, Changes] = field(default_factory=dict)  # compared on a subset, with the validation split

    def __post_init__(self) -> None:
        checked_name(self.name)

    def bring(self, flag: str, name: str, file: Path) -> None:
        raise InputError(f"An explanation study takes no {flag}.")

    def program(self, plan: Plan, cohorts: Cohorts) -> ExplainProgram:
        return ExplainProgram(self.name, self.base.changed(cohorts.options.overrides), self.backbones, plan, cohorts)
