"""The language study, as the driver runs it."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import cached_property, partial

import polars as pl

from ecgclip_core.errors import DataAbsentError, InputError
from ecgclip_core.language.predictions import answers_to, read_predictions
from ecgclip_core.language.recipe import LanguageRecipe
from orchestrator.engine.plan import Plan
from orchestrator.engine.step import Step
from orchestrator.language.declaration import Comparison, LanguageStudy
from orchestrator.language.tables import EVERY_TYPE, BenchTables
from orchestrator.language.wiring import Bench, Row
from orchestrator.records import Account
from orchestrator.steps.answer import ANSWERS, GivenAnswers, TrainAnswerer
from orchestrator.study.cohorts import Cohorts, data_of
from orchestrator.study.declaration import file_stems
from orchestrator.study.description import compared_settings, described_signal, flat_settings, settings_of
from orchestrator.study.questions import NoAnswerError
from orchestrator.study.tabled import DeferredTable, Place, TabledStudy, Tracked, deferred_table

SOURCE = "Han et al. (2026), encoder-free ECG-language models. arXiv:2601.18798. Its accuracy was 30.55 with the ECG and 30.05 without."
STATED = ("signal.rate_hz", "model.rank", "model.alpha", "train.learning_rate")


class LanguageProgram(TabledStudy):
    def __init__(self, study: LanguageStudy, plan: Plan, cohorts: Cohorts) -> None:
        super().__init__(study.name, plan, cohorts)
        self.study, self.base = study, study.base.changed(cohorts.options.overrides)
        self.predictions = {name: read_predictions(path) for name, path in study.predictions.items()}
        self.benches: list[Bench] = []
        self.models: dict[str, LanguageRecipe] = {}
        tables = [table for comparison in study.comparisons for table in self._compared(comparison)]
        for name, path in study.predictions.items():
            if self.benches and not any(name in bench.rows for bench in self.benches):
                raise InputError(
                    f"{path} answers none of the study's questions. Their ids are in the report's questions-*.csv."
                )

        def shown(recipe: LanguageRecipe) -> list[dict[str, object]]:
            return [
                settings_of(
                    {key: value for key, value in recipe if key not in ("cohort", "tower", "ecg")}, plan.checksums
                )
            ]

        self.configuration = compared_settings(shown(self.base), shown(LanguageRecipe()), STATED)
        if self.base.model.name is None:
            self.disclose("A tiny model that starts from scratch stands in for the pretrained language model.")
        self.settle(tables)

    def _compared(self, comparison: Comparison) -> list[DeferredTable]:
        questions = comparison.questions
        base = self.study.base.changed(comparison.changes).changed(self.cohorts.options.overrides)
        names = self.study.models if comparison.rows is None else [*comparison.rows, *self.study.brought]
        recipes = {name: base.changed(self.study.models[name]) for name in names}
        self.models |= recipes
        try:
            bench = Bench(self, questions, base, recipes)
        except DataAbsentError as error:
            self.cohorts.say(f"data absent ({questions.name}): {error}")
            cells: dict[Place, NoAnswerError] = {
                (name, EVERY_TYPE, "accuracy"): NoAnswerError("data absent", str(error)) for name in recipes
            }
            outline = {
                "title": f"Signal gain in accuracy: {questions.name}",
                "role": "gain",
                "axes": ("Model", "Questions"),
            }
            return [deferred_table(cells, key=f"{questions.name}-gain-accuracy", **outline)]
        self.benches.append(bench)
        for tower in bench.towers.values():
            if tower.origin == "trained":
                settings = flat_settings(tower.recipe, self.plan.checksums, bench.wiring.spec(tower))
                self.track(
                    bench.wiring.model(tower),
                    Tracked({k: v for k, v in settings.items() if not k.startswith("prompts.")}),
                )
        ids = [question.id for question in bench.reported.questions]
        for name, predictions in self.predictions.items():
            if answers := answers_to(ids, questions.name, predictions, self.study.predictions[name]):
                given: list[Step] = [GivenAnswers(label=f"{name} / {questions.name}", answers=data_of(answers))]
                bench.rows[name] = Row(tuple(answers), given, given)
        for name, row in (*bench.rows.items(), *(("", row) for row in bench.blind.values())):
            for seed, (model, answered) in enumerate(zip(row.models, row.reported, strict=True)):
                about: dict[str, object] = {"questions": questions.name}
                release = ""
                if isinstance(model, TrainAnswerer):
                    about |= {**dict(model.spec), "train": model.training, "group": model.group}
                    if name and not seed:
                        release = f"{questions.name}-{file_stems(self.study.models)[name]}.safetensors"
                self.track(
                    model,
                    Tracked(settings_of(about, self.plan.checksums), release, partial(self._files, bench, answered)),
                )
        return BenchTables(bench).planned()

    def _listed(self, bench: Bench) -> dict[str, tuple[str, ...]]:
        sample = bench.reported
        rows = [
            (one.id, one.type, " ".join(one.ecgs), " ".join(sample.keys[at] for at in others), one.text, one.answer)
            for one, others in zip(sample.questions, sample.others, strict=True)
        ]
        return dict(
            zip(("id", "type", "ecgs", "other_ecgs", "question", "truth"), zip(*rows, strict=True), strict=True)
        )

    def _files(self, bench: Bench, step: Step) -> dict[str, Callable[[], bytes]]:
        def answers() -> bytes:
            buffer = io.BytesIO()
            pl.DataFrame(self._listed(bench) | self.result(step).files.read_json(ANSWERS)).write_parquet(buffer)
            return buffer.getvalue()

        name = f"answers/{self.cohorts.options.split}-{self.plan.node(step).id.partition('-')[2]}.parquet"
        return {name: answers} if self.done(step) and not bench.private else {}

    @cached_property
    def _account(self) -> Account:
        methods = {"Language model": self.base.model.describe(), "Signal": described_signal(self.base.signal)}
        methods |= {
            name: recipe.ecg.describe() + ", through a layer that depends on the question" * bool(recipe.ecg.gates)
            for name, recipe in self.models.items()
        }
        for bench in self.benches:
            sizes = ", ".join(f"{len(sample.questions):,} {split}" for split, sample in bench.samples.items())
            methods[f"Questions of {bench.set.name}"] = f"{bench.set.title()}: {sizes}"
        release = next((about.release for about in self.tracked.values() if about.release), "")
        return Account(
            title="Does the model read the ECG?",
            sources=(SOURCE, *dict.fromkeys(filter(None, (bench.set.citation() for bench in self.benches)))),
            methods=methods,
            usage=release and f'ecgclip ask {release} ECG_FILE "QUESTION"',
            limitations=(
                "A model that shows no gain may still use the ECG a little: its interval says how much at most.",
                "Zeros and only text are inputs that the model never met in training, so they may understate what the "
                "question alone gives. The other controls do not.",
                "Stock phrases raise BLEU whether or not the answer is true.",
            ),
            sheets={f"questions-{bench.set.name}": self._listed(bench) for bench in self.benches if not bench.private},
        )

    def account(self) -> Account:
        return self._account
