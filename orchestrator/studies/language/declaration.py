"""A language study as its author writes it: models, and the sets of questions that they are compared on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ecgclip_core.errors import InputError
from ecgclip_core.language.questions import QuestionSet
from ecgclip_core.language.recipe import LanguageRecipe
from ecgclip_core.settings import suggestion
from orchestrator.experiment.context import Changes, Context, checked_name
from orchestrator.experiment.spec import Experiment
from orchestrator.studies.language.experiment import Comparison, language_experiment


class LanguageStudy:
    def __init__(self, name: str, base: LanguageRecipe, models: Mapping[str, Changes]) -> None:
        self.name, self.base, self.models = checked_name(name), base, dict(models)
        self.comparisons: list[Comparison] = []

    def compare(
        self, questions: QuestionSet, *, rows: Sequence[str] | None = None, changes: Changes | None = None
    ) -> None:
        """Trains and tests the models named by `rows`, and a blind one, on these questions. `changes` apply to them all."""
        if unknown := [row for row in rows or () if row not in self.models]:
            raise InputError(f'The study has no model "{unknown[0]}". {suggestion(unknown[0], self.models)}')
        if checked_name(questions.name) in (other.questions.name for other in self.comparisons):
            raise InputError(f'Two sets of questions are named "{questions.name}". Give each a name of its own.')
        self.comparisons.append(Comparison(questions, rows, changes or {}))

    def build(self, context: Context) -> Experiment:
        if not (self.comparisons and self.models):
            raise InputError("A language study needs a model, and a call of compare().")
        return language_experiment(self.base, self.models, self.comparisons, context)
