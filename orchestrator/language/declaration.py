"""A language study as its author writes it: models, and the sets of questions that they are compared on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ecgclip_core.errors import InputError
from ecgclip_core.language.connectors import Tower
from ecgclip_core.language.questions import QuestionSet
from ecgclip_core.language.recipe import LanguageRecipe
from ecgclip_core.settings import suggestion
from orchestrator.study.declaration import Changes, checked_name

if TYPE_CHECKING:
    from orchestrator.engine.plan import Plan
    from orchestrator.study.cohorts import Cohorts
    from orchestrator.study.program import Program


@dataclass(frozen=True)
class Comparison:
    questions: QuestionSet
    rows: Sequence[str] | None  # None: every model
    changes: Changes


class LanguageStudy:
    def __init__(self, name: str, base: LanguageRecipe, models: Mapping[str, Changes]) -> None:
        self.name, self.base, self.models = checked_name(name), base, dict(models)
        self.comparisons: list[Comparison] = []
        self.brought: list[str] = []  # models that are a row of every comparison
        self.predictions: dict[str, Path] = {}

    def compare(
        self, questions: QuestionSet, *, rows: Sequence[str] | None = None, changes: Changes | None = None
    ) -> None:
        """Trains and tests the models named by `rows`, and a blind one, on these questions. `changes` apply to them all."""
        if unknown := [row for row in rows or () if row not in self.models]:
            raise InputError(f'The study has no model "{unknown[0]}". {suggestion(unknown[0], self.models)}')
        if any(other.questions.name == checked_name(questions.name) for other in self.comparisons):
            raise InputError(f'Two sets of questions are named "{questions.name}". Give each a name of its own.')
        self.comparisons.append(Comparison(questions, rows, changes or {}))

    def bring(self, flag: str, name: str, file: Path) -> None:
        if name in self.models or name in self.predictions:
            raise InputError(f'{flag}: the study has a model named "{name}" already.')
        if flag == "--scores":
            self.predictions[name] = file
        else:
            self.models[name] = {"ecg": Tower(), "tower": file}
            self.brought.append(name)

    def program(self, plan: Plan, cohorts: Cohorts) -> Program:
        from orchestrator.language.program import LanguageProgram

        if not (self.comparisons and self.models):
            raise InputError("A language study needs a model, and a call of compare().")
        return LanguageProgram(self, plan, cohorts)
