"""One set of questions and the models that are compared on it, as steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import polars as pl

from ecgclip_core.data.cohort import SPLITS, Cohort, Split
from ecgclip_core.errors import DataAbsentError, InputError
from ecgclip_core.language.connectors import Picture, Tower
from ecgclip_core.language.questions import QuestionSet, Surroundings, Tracing, tracings_of
from ecgclip_core.language.recipe import CONDITIONS, AnswererSpec, LanguageRecipe
from ecgclip_core.language.sampling import refuse_problems, samples
from ecgclip_core.recipe import Recipe
from ecgclip_core.signal.representations.waveform import Waveform
from orchestrator.engine.step import Step
from orchestrator.steps.answer import AnswerQuestions, Ecgs, Pictures, Rows, TestRows, TrainAnswerer
from orchestrator.steps.embed import Embed
from orchestrator.steps.inputs import FILE_COLUMNS, Inputs
from orchestrator.study.cohorts import data_of, files_in
from orchestrator.study.description import seeded
from orchestrator.study.tabled import TabledStudy
from orchestrator.study.wiring import Subject, Wiring


@dataclass
class Row:
    """One model of a table. Each list has a step for each seed."""

    conditions: tuple[str, ...]
    models: list[Step] = field(default_factory=list)  # what has a run in MLflow
    reported: list[Step] = field(default_factory=list)  # its answers on the reported split
    validated: list[Step] = field(default_factory=list)


@cache
def _files(cohort: Cohort) -> dict[str, tuple[object, ...]]:
    return {record: tuple(rest) for record, *rest in cohort.records.select("record", *FILE_COLUMNS).iter_rows()}


class Bench:
    """Raises DataAbsentError if the questions or their ECGs are not there."""

    def __init__(
        self, study: TabledStudy, questions: QuestionSet, base: LanguageRecipe, recipes: Mapping[str, LanguageRecipe]
    ) -> None:
        self.study, self.set, self.wiring = study, questions, Wiring(study.cohorts)
        cohorts, options = study.cohorts, study.cohorts.options
        for name, recipe in recipes.items():
            if (recipe.cohort, recipe.questions, recipe.signal) != (base.cohort, base.questions, base.signal):
                raise InputError(f'"{name}" must not change the cohort, the signal or the questions: rows share them.')
            recipe.ecg.check(recipe.signal)
        accepted = cohorts.accepts_partial(questions.name)
        self.cohort = cohorts.unlabelled(base.cohort, base.signal)
        self.towers = {name: self._tower(recipe) for name, recipe in recipes.items() if isinstance(recipe.ecg, Tower)}
        sizes = {split: getattr(base.questions, split) for split in SPLITS[: SPLITS.index(options.split) + 1]}
        listed = base.cohort.listing(options.data, base.signal.rate_hz).records["record"]
        self.reading = questions.read(
            Surroundings(
                data=options.data,
                cohort=self.cohort,
                tracings=dict.fromkeys(listed) | tracings_of(self.cohort),
                sizes=sizes,
                open=partial(cohorts.unlabelled, signal=base.signal),
                needs_signals=not all(isinstance(recipe.ecg, Picture) for recipe in recipes.values()),
            )
        )
        if not accepted:
            refuse_problems(questions.name, self.reading)
        self.reading.leave_out("the row is malformed, or names no record", len(self.reading.problems))
        if not self.reading.questions:
            raise DataAbsentError(f"None of the rows of {questions.title()} can be used.")
        self.samples = samples(questions.name, self.reading, sizes, self._seen_by_tower)
        self.reported = self.samples[options.split]
        self.private = any(tracing.cohort and tracing.cohort.private for tracing in self.reading.ecgs.values())
        self._records, self._rows, self._test_rows = cache(self._table), cache(self._examples), cache(self._asked)
        self.rows = {name: self._row(name, recipe, sees=True) for name, recipe in recipes.items()}
        # One blind model serves all rows that differ only in how they see the ECG.
        self.blind = {name: self._row("Trained blind", recipe, sees=False) for name, recipe in recipes.items()}

    def _tower(self, recipe: LanguageRecipe) -> Subject:
        if isinstance(recipe.tower, Path):
            return Subject(
                recipe.tower.stem, "weights", Recipe(cohort=recipe.cohort), recipe.tower.expanduser().resolve()
            )
        return Subject("ECG-CLIP tower", "trained", recipe.tower.changed({"cohort": recipe.cohort}))

    def _seen_by_tower(self, tracing: Tracing, split: Split) -> bool:
        """A tower learns from the cohort's training split, and its epoch is chosen on the validation split."""
        if not self.towers or tracing.cohort is not self.cohort or tracing.split is None:
            return False
        return SPLITS.index(tracing.split) < SPLITS.index(split)

    def _table(self, split: Split) -> pl.DataFrame:
        rows = [
            (
                *(_files(one.cohort)[one.record] if one.cohort else (None,) * len(FILE_COLUMNS)),
                one.image and str(one.image),
            )
            for one in self.samples[split].tracings
        ]
        return pl.DataFrame(rows, schema=FILE_COLUMNS | {"image": str}, orient="row")

    def _examples(self, split: Split) -> Rows:
        sample = self.samples[split]
        return data_of([(one.text, own, one.answer) for one, own in zip(sample.questions, sample.own, strict=True)])

    def _asked(self, split: Split) -> TestRows:
        sample = self.samples[split]
        return data_of(list(zip((one.text for one in sample.questions), sample.own, sample.others, strict=True)))

    def _ecgs(self, name: str, recipe: LanguageRecipe, split: Split) -> Ecgs:
        records, where = self._records(split), f"{self.set.name} {split}"
        if isinstance(recipe.ecg, Picture):
            digests = [
                self.study.plan.checksums.of(Path(image)) if image else waveform
                for waveform, image in records.select("waveform", "image").iter_rows()
            ]
            return Pictures(
                label=f"Sheet, {where}", records=data_of(records, digests), signal=recipe.signal, picture=recipe.ecg
            )
        if name not in self.towers:
            return Inputs(label=f"Waveform, {where}", records=files_in(records), signal=recipe.signal, input=Waveform())
        tower, on_gpu = self.towers[name], recipe.train.device == "gpu"
        spec = self.wiring.spec(tower)
        inputs = Inputs(
            label=f"for {tower.name}, {where}", records=files_in(records), signal=spec.signal, input=spec.input
        )
        return Embed(label=f"{tower.name}, {where}", model=self.wiring.model(tower), windows=inputs, on_gpu=on_gpu)

    def _row(self, name: str, recipe: LanguageRecipe, *, sees: bool) -> Row:
        options, row = self.study.cohorts.options, Row(tuple(CONDITIONS) if sees else ("text",))
        spec = AnswererSpec(model=recipe.model.pinned(), signal=recipe.signal, ecg=recipe.ecg if sees else None)
        ecgs = {split: self._ecgs(name, recipe, split) if sees else None for split in self.samples}

        def answers(model: TrainAnswerer, split: Split) -> AnswerQuestions:
            return AnswerQuestions(
                label=f"{model.label}, {split}",
                model=model,
                questions=self._test_rows(split),
                ecgs=ecgs[split],
                conditions=row.conditions if split == options.split else row.conditions[:1],
            )

        for label, training in seeded(f"{name} / {self.set.name}", recipe.train, options.seeds):
            model = TrainAnswerer(
                label=label,
                training=training,
                spec=spec,
                group=recipe.group,
                train=self._rows("train"),
                validation=self._rows("validation"),
                train_ecgs=ecgs["train"],
                validation_ecgs=ecgs["validation"],
                tower=self.wiring.model(self.towers[name]) if sees and name in self.towers else None,
                synthetic=self.cohort.synthetic,
            )
            row.models.append(model)
            row.reported.append(answers(model, options.split))
            row.validated.append(answers(model, "validation"))
        return row
