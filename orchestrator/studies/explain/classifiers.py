"""The classifiers of an explanation study, and their tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial

import numpy as np

from ecgclip_core.data.cohort import MAIN_TASK, Split
from ecgclip_core.evaluation.bootstrap import Drawn, Resampler
from ecgclip_core.evaluation.estimates import difference, estimate
from ecgclip_core.evaluation.truth import Truth
from ecgclip_core.explain.recipe import ExplainRecipe
from ecgclip_core.model.supervision import ON_LABELS
from orchestrator.experiment.cohorts import data_of, files_of, labels_of, lineage_on
from orchestrator.experiment.context import Changes, Context
from orchestrator.experiment.spec import CellSpec, Export, ModelRun, Place, TableSpec, Value
from orchestrator.steps.classify import Classify, RowsAndLabels, TrainClassifier
from orchestrator.steps.inputs import Inputs
from orchestrator.steps.measure import Measure, measured_in
from orchestrator.steps.score import SCORES

MACRO = "Macro average"
PUBLISHED = {(MACRO, "Classifier", "f1"): 0.82, ("CD", "Classifier", "f1"): 0.90, ("MI", "Classifier", "recall"): 0.44}
THRESHOLDS = "Each class's threshold is the one with the best F1 on the validation split."


class Classifiers:
    def __init__(self, context: Context, recipe: ExplainRecipe) -> None:
        self.context, self.recipe, self.options = context, recipe, context.options
        self.cohort = context.cohorts.training(recipe.cohort, recipe.signal)
        self.classes = self.cohort.tasks[MAIN_TASK]
        self.main = self._seeds("Classifier", recipe, None)
        self._cell = partial(CellSpec, cohort=self.cohort, supervision=ON_LABELS)
        self._resampler = cache(
            lambda split: Resampler(labels_of(self.cohort, split).value.patients, self.options.resamples)
        )

    def _sheets(self, recipe: ExplainRecipe, split: Split) -> Inputs:
        label = f"Sheet, {recipe.input.px_per_mm:g} px/mm, {self.cohort.name} {split}"
        return Inputs(label=label, records=files_of(self.cohort, split), signal=recipe.signal, input=recipe.input)

    def _labelled(self, split: Split, most: int | None = None) -> RowsAndLabels:
        labels = labels_of(self.cohort, split).value
        chosen = np.sort(np.random.default_rng(0).permutation(len(labels.patients))[:most])
        return data_of((np.flatnonzero(labels.scored)[chosen], labels.of_task[MAIN_TASK][chosen]))

    def _seeds(self, name: str, recipe: ExplainRecipe, most: int | None) -> list[ModelRun]:
        spec, models = recipe.spec(self.classes), list[ModelRun]()
        for seed, label in self.context.seeds(name, recipe.train.seed).items():
            step = TrainClassifier(
                label=label,
                training=recipe.train.changed({"seed": seed}),
                spec=spec,
                train=self._sheets(recipe, "train"),
                train_labels=self._labelled("train", most),
                validation=self._sheets(recipe, "validation"),
                validation_labels=self._labelled("validation"),
                synthetic=self.cohort.synthetic,
            )
            settings = self.context.shown(
                {**dict(spec), "train": step.training, "records": len(step.train_labels.value[0])}
            )
            export = Export("classifier.safetensors") if most is None and not models else None
            lineage = lineage_on(self.cohort, ON_LABELS, step.training.describe())
            models.append(ModelRun(name=label, step=step, settings=settings, seed=seed, lineage=lineage, export=export))
        return models

    def _measures(self, models: Sequence[ModelRun], recipe: ExplainRecipe, split: Split) -> list[Measure]:
        rows, labels = self._labelled(split).value
        patients, everyone = labels_of(self.cohort, split).value.patients, np.ones(len(rows), bool)
        truth = data_of(Truth(rows, np.arange(len(self.classes)), self.classes, labels, patients, everyone))
        trained = [model.step for model in models if isinstance(model.step, TrainClassifier)]
        scores = [
            Classify(label=f"{one.label}, {split}", model=one, sheets=self._sheets(recipe, split)) for one in trained
        ]
        return [
            Measure(label=step.label, scores=step, task=MAIN_TASK, truth=truth, resamples=self.options.resamples)
            for step in scores
        ]

    def _auroc(self, steps: Sequence[Measure], classes: Sequence[str] | None) -> Value:
        seeds = [measured_in(self.context.result(step)) for step in steps]
        by_seed = [found.value for seed in seeds if (found := estimate([seed], "auroc", classes))]
        return Value.of(estimate(seeds, "auroc", classes), seeds[0].n, by_seed=by_seed)

    def _rates(self, steps: Sequence[Measure], split: Split, classes: tuple[str, ...], metric: str) -> Value:
        def rate(step: Measure) -> Drawn | None:
            arrays, truth = self.context.result(step.scores).arrays(SCORES), step.truth.value
            flagged = arrays[f"{MAIN_TASK}/probabilities"][truth.rows] >= arrays[f"{MAIN_TASK}/threshold"]
            return truth.rate(flagged, metric, classes, self._resampler(split))

        return Value.mean(list(map(rate, steps)), 1)

    def per_class(self, split: Split, key: str, title: str) -> TableSpec:
        steps = self._measures(self.main, self.recipe, split)
        needed, cells, is_reported = (
            [*steps, *(step.scores for step in steps)],
            dict[Place, CellSpec](),
            split == self.options.split,
        )
        for row, classes in {MACRO: self.classes, **{name: (name,) for name in self.classes}}.items():
            cells[row, "Classifier", "auroc"] = self._cell(needed, partial(self._auroc, steps, classes), self.main)
            for metric in ("precision", "recall", "f1"):
                cells[row, "Classifier", metric] = self._cell(
                    needed, partial(self._rates, steps, split, classes, metric), self.main
                )
        return TableSpec(
            key, title, cells, axes=("Class", "Model"), split="test" if split == "test" else "validation", notes=[THRESHOLDS],
            headline=is_reported, printed=is_reported, published=PUBLISHED if split == "test" else {},
        )  # fmt: skip

    def backbones(self, rows: Mapping[str, Changes]) -> list[TableSpec]:
        """On the validation split whatever is reported elsewhere, since a backbone is chosen by them."""
        if not rows:
            return []
        recipes = {name: self.recipe.changed(changes) for name, changes in rows.items()}
        models = {name: self._seeds(name, recipe, recipe.subset) for name, recipe in recipes.items()}
        steps = {name: self._measures(models[name], recipe, "validation") for name, recipe in recipes.items()}
        first, *others = rows

        def compared(name: str) -> Value:
            sides = [[measured_in(self.context.result(step)) for step in steps[side]] for side in (name, first)]
            return Value.of(difference(sides[0], sides[1], "auroc"), sides[0][0].n, sides=(name, first))

        sizes = {name: models[name][0].settings["records"] for name in rows}
        size = (
            f"Each is trained on the same {sizes[first]:,} records."
            if len(set(sizes.values())) == 1
            else (f"Training records: {', '.join(f'{name} {count:,}' for name, count in sizes.items())}.")
        )
        table = partial(TableSpec, axes=("Model", "Task"), split="validation", notes=[size])
        values: dict[Place, CellSpec] = {
            (name, MACRO, "auroc"): self._cell(steps[name], partial(self._auroc, steps[name], None), models[name])
            for name in rows
        }
        differences: dict[Place, CellSpec] = {
            (name, f"Minus {first}", "auroc"): self._cell(
                [*steps[name], *steps[first]], partial(compared, name), [*models[name], *models[first]]
            )
            for name in others
        }
        return [
            table("backbones", "Backbones", values),
            table("backbones-differences", "Backbones: paired differences", differences, "difference"),
        ]
