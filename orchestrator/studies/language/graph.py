"""One set of questions and the models that are compared on it, as steps."""

from __future__ import annotations

import io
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
from ecgclip_core.model.supervision import Supervision
from ecgclip_core.recipe import Recipe
from ecgclip_core.settings import key_of_settings
from ecgclip_core.signal.representations.waveform import Waveform
from orchestrator.engine.step import Step
from orchestrator.experiment.cohorts import data_of, files_in, lineage_on
from orchestrator.experiment.context import Context
from orchestrator.experiment.spec import Export, Files, ModelRun
from orchestrator.steps.answer import (
    ANSWERS,
    AnswerQuestions,
    Ecgs,
    GivenAnswers,
    Pictures,
    Rows,
    TestRows,
    TrainAnswerer,
)
from orchestrator.steps.embed import Embed
from orchestrator.steps.inputs import FILE_COLUMNS, Inputs
from orchestrator.studies.clip.graph import ClipGraph
from orchestrator.studies.clip.models import ClipModels
from orchestrator.studies.clip.variants import Variant

ON_ANSWERS = Supervision("trained on questions with their answers", True)


@dataclass
class Answers:
    """Those of one model of a table. Each list has an item for each seed."""

    conditions: tuple[str, ...]
    models: list[ModelRun] = field(default_factory=list)
    reported: list[Step] = field(default_factory=list)  # on the reported split
    validated: list[Step] = field(default_factory=list)


@cache
def _files(cohort: Cohort) -> dict[str, tuple[object, ...]]:
    return {record: tuple(rest) for record, *rest in cohort.records.select("record", *FILE_COLUMNS).iter_rows()}


class QuestionGraph:
    """Raises DataAbsentError if the questions or their ECGs are not there."""

    def __init__(
        self,
        context: Context,
        questions: QuestionSet,
        base: LanguageRecipe,
        recipes: Mapping[str, LanguageRecipe],
        stems: Mapping[str, str],
    ) -> None:
        self.context, self.set, self.graph, self.stems = context, questions, ClipGraph(context), stems
        cohorts, options = context.cohorts, context.options
        for name, recipe in recipes.items():
            if (recipe.cohort, recipe.questions, recipe.signal) != (base.cohort, base.questions, base.signal):
                raise InputError(f'"{name}" must not change the cohort, the signal or the questions: rows share them.')
            recipe.ecg.check(recipe.signal)
        accepted = cohorts.accepts_partial(questions.name)
        self.cohort = cohorts.unlabelled(base.cohort, base.signal)
        self.towers = {name: self._tower(recipe) for name, recipe in recipes.items() if isinstance(recipe.ecg, Tower)}
        sizes = {split: getattr(base.questions, split) for split in SPLITS[: SPLITS.index(options.split) + 1]}
        self.loaded = questions.read(
            Surroundings(
                data=options.data,
                cohort=self.cohort,
                tracings=dict.fromkeys(cohorts.listed(base.cohort, base.signal)) | tracings_of(self.cohort),
                sizes=sizes,
                open=partial(cohorts.unlabelled, signal=base.signal),
                needs_signals=not all(isinstance(recipe.ecg, Picture) for recipe in recipes.values()),
            )
        )
        if not accepted:
            refuse_problems(questions.name, self.loaded)
        self.loaded.leave_out("the row is malformed, or names no record", len(self.loaded.problems))
        if not self.loaded.questions:
            raise DataAbsentError(f"None of the rows of {questions.title()} can be used.")
        self.samples = samples(questions.name, self.loaded, sizes, self._seen_by_tower)
        self.reported = self.samples[options.split]
        self.private = any(tracing.cohort and tracing.cohort.private for tracing in self.loaded.ecgs.values())
        self._records, self._rows, self._test_rows = cache(self._table), cache(self._examples), cache(self._asked)
        self.rows = {name: self._row(name, recipe, sees=True) for name, recipe in recipes.items()}
        # One blind model serves all rows that differ only in how they see the ECG.
        keys = {name: key_of_settings((one.model, one.train, one.group)) for name, one in recipes.items()}
        alike = {key: recipes[name] for name, key in keys.items()}
        blind = {key: self._row("Trained blind", recipe, sees=False) for key, recipe in alike.items()}
        self.blind = {name: blind[key] for name, key in keys.items()}

    def models(self) -> list[ModelRun]:
        towers = map(ClipModels(self.graph).run, self.towers.values())
        return [*towers, *(model for row in (*self.rows.values(), *self.blind.values()) for model in row.models)]

    def add_answers(self, name: str, answers: dict[str, list[str]]) -> None:
        step = GivenAnswers(label=f"{name} / {self.set.name}", answers=data_of(answers))
        about = {"questions": self.set.name}
        run = ModelRun(
            name=step.label, step=step, origin="scores", settings=about, files=partial(self._run_files, step)
        )
        self.rows[name] = Answers(tuple(answers), [run], [step])

    def listed(self) -> dict[str, tuple[str, ...]]:
        """The reported questions, as columns."""
        sample = self.reported
        rows = [
            (one.id, one.type, " ".join(one.ecgs), " ".join(sample.keys[at] for at in others), one.text, one.answer)
            for one, others in zip(sample.questions, sample.others, strict=True)
        ]
        return dict(
            zip(("id", "type", "ecgs", "other_ecgs", "question", "truth"), zip(*rows, strict=True), strict=True)
        )

    def _run_files(self, step: Step) -> Files:
        def answers() -> bytes:
            buffer = io.BytesIO()
            pl.DataFrame(self.listed() | self.context.result(step).files.read_json(ANSWERS)).write_parquet(buffer)
            return buffer.getvalue()

        name = f"answers/{self.context.options.split}-{self.context.plan.node(step).id.partition('-')[2]}.parquet"
        return {name: answers} if self.context.done(step) and not self.private else {}

    def _tower(self, recipe: LanguageRecipe) -> Variant:
        if isinstance(recipe.tower, Path):
            return Variant(
                recipe.tower.stem, "weights", Recipe(cohort=recipe.cohort), recipe.tower.expanduser().resolve()
            )
        return Variant("ECG-CLIP tower", "trained", recipe.tower.changed({"cohort": recipe.cohort}))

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
                self.context.plan.checksums.of(Path(image)) if image else waveform
                for waveform, image in records.select("waveform", "image").iter_rows()
            ]
            return Pictures(
                label=f"Sheet, {where}", records=data_of(records, digests), signal=recipe.signal, picture=recipe.ecg
            )
        if name not in self.towers:
            return Inputs(label=f"Waveform, {where}", records=files_in(records), signal=recipe.signal, input=Waveform())
        tower, on_gpu = self.towers[name], recipe.train.device == "gpu"
        spec = self.graph.spec(tower)
        inputs = Inputs(
            label=f"for {tower.name}, {where}", records=files_in(records), signal=spec.signal, input=spec.input
        )
        return Embed(label=f"{tower.name}, {where}", model=self.graph.model(tower), windows=inputs, on_gpu=on_gpu)

    def _row(self, name: str, recipe: LanguageRecipe, *, sees: bool) -> Answers:
        options, row = self.context.options, Answers(tuple(CONDITIONS) if sees else ("text",))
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

        for seed, label in self.context.seeds(f"{name} / {self.set.name}", recipe.train.seed).items():
            model = TrainAnswerer(
                label=label,
                training=recipe.train.changed({"seed": seed}),
                spec=spec,
                group=recipe.group,
                train=self._rows("train"),
                validation=self._rows("validation"),
                train_ecgs=ecgs["train"],
                validation_ecgs=ecgs["validation"],
                tower=self.graph.model(self.towers[name]) if sees and name in self.towers else None,
                synthetic=self.cohort.synthetic,
            )
            row.reported.append(answers(model, options.split))
            row.validated.append(answers(model, "validation"))
            about = {"questions": self.set.name, **dict(spec), "train": model.training, "group": model.group}
            lineage = lineage_on(self.cohort, ON_ANSWERS, f"{self.set.title()}; {model.training.describe()}")
            run = ModelRun(
                name=label,
                step=model,
                settings=self.context.shown(about),
                seed=seed,
                lineage=self.graph.lineage(self.towers[name]).fine_tuned(lineage) if model.tower else lineage,
                export=Export(f"{self.set.name}-{self.stems[name]}.safetensors") if sees and not row.models else None,
                files=partial(self._run_files, row.reported[-1]),
            )
            row.models.append(run)
        return row
