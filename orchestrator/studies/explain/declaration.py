"""An explanation study as its author writes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ecgclip_core.explain.recipe import ExplainRecipe
from orchestrator.experiment.context import Changes, Context, checked_name
from orchestrator.experiment.spec import Experiment


@dataclass
class ExplainStudy:
    name: str
    base: ExplainRecipe
    backbones: Mapping[str, Changes] = field(default_factory=dict)  # compared on a subset, with the validation split

    def __post_init__(self) -> None:
        checked_name(self.name)

    def build(self, context: Context) -> Experiment:
        from orchestrator.studies.explain.experiment import explain_experiment

        return explain_experiment(self.base, self.backbones, context)
