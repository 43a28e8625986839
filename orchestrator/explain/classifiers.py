"""The classifiers of an explanation study, and their tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ecgclip_core.data.cohort import Split
from ecgclip_core.evaluation.estimates import difference, estimate
from ecgclip_core.evaluation.means import Drawn, Resampler
from ecgclip_core.explain.recipe import ExplainRecipe
from orchestrator.records import Metric
from orchestrator.steps.classify import Classify, RowsAndLabels, TrainClassifier
from orchestrator.steps.inputs import Inputs
from orchestrator.steps.measure import Measure, Truth
from orchestrator.steps.score import SCORES
from orchestrator.study.cells import measured_by
from orchestrator.study.cohorts import MAIN_TASK, data_of, files_of, labels_of
from orchestrator.study.description import seeded, settings_of
from orchestrator.study.tabled import (
    Content,
    Deferred,
    DeferredTable,
    Place,
    TabledStudy,
    Tracked,
    content_of,
    deferred_table,
    pooled_content,
)

MACRO = "Macro average"
PUBLISHED = {(MACRO, "f1"): 0.82, ("CD", "f1"): 0.90, ("MI", "recall"): 0.44}
_WEIGHTS = {"precision": (1, 0), "recall": (0, 1), "f1": (0.5, 0.5)}  # of false alarms and misses, beside the hits


class Classifiers:
    def __init__(self, study: TabledStudy, recipe: ExplainRecipe) -> None:
        self.study, self.recipe, self.options = study, recipe, study.cohorts.options
        self.cohort = study.cohorts.training(recipe.cohort, recipe.signal)
        self.classes = self.cohort.tasks[MAIN_TASK]
        self.main = self._seeds("Classifier", recipe, None)
        self._resampler = cache(
            lambda split: Resampler(labels_of(self.cohort, split).value.patients.tolist(), self.options.resamples)
        )

    def _sheets(self, recipe: ExplainRecipe, split: Split) -> Inputs:
        label = f"Sheet, {recipe.input.px_per_mm:g} px/mm, {self.cohort.name} {split}"
        return Inputs(label=label, records=files_of(self.cohort, split), signal=recipe.signal, input=recipe.input)

    def _labelled(self, split: Split, most: int | None = None) -> RowsAndLabels:
        labels = labels_of(self.cohort, split).value
        chosen = np.sort(np.random.default_rng(0).permutation(len(labels.patients))[:most])
        return data_of((np.flatnonzero(labels.scored)[chosen], labels.of_task[MAIN_TASK][chosen]))

    def _seeds(self, name: str, recipe: ExplainRecipe, most: int | None) -> list[TrainClassifier]:
        spec, steps = recipe.spec(self.classes), list[TrainClassifier]()
        for label, training in seeded(name, recipe.train, self.options.seeds):
            step = TrainClassifier(
                label=label,
                training=training,
                spec=spec,
                train=self._sheets(recipe, "train"),
                train_labels=self._labelled("train", most),
                validation=self._sheets(recipe, "validation"),
                validation_labels=self._labelled("validation"),
                synthetic=self.cohort.synthetic,
            )
            about = {**dict(spec), "train": training, "records": len(step.train_labels.value[0])}
            release = "classifier.safetensors" * (most is None and not steps)
            self.study.track(step, Tracked(settings_of(about, self.study.plan.checksums), release))
            steps.append(step)
        return steps

    def _measures(self, models: Sequence[TrainClassifier], recipe: ExplainRecipe, split: Split) -> list[Measure]:
        rows, labels = self._labelled(split).value
        patients, everyone = labels_of(self.cohort, split).value.patients, np.ones(len(rows), bool)
        truth = data_of(Truth(rows, np.arange(len(self.classes)), self.classes, labels, patients, everyone))
        scores = [
            Classify(label=f"{one.label}, {split}", model=one, sheets=self._sheets(recipe, split)) for one in models
        ]
        return [
            Measure(label=step.label, scores=step, task=MAIN_TASK, truth=truth, resamples=self.options.resamples)
            for step in scores
        ]

    def _auroc(self, steps: Sequence[Measure], classes: Sequence[str] | None) -> Content:
        seeds = [measured_by(self.study.plan.node(step)) for step in steps]
        by_seed = [found.value for seed in seeds if (found := estimate([seed], "auroc", classes))]
        return content_of(estimate(seeds, "auroc", classes), seeds[0].n, by_seed=by_seed)

    def _rate(self, step: Measure, split: Split, classes: Sequence[str], metric: Metric) -> Drawn | None:
        arrays, truth = self.study.result(step.scores).arrays(SCORES), step.truth.value
        flagged = arrays[f"{MAIN_TASK}/probabilities"][truth.rows] >= arrays[f"{MAIN_TASK}/threshold"]
        columns = [at for at, name in enumerate(self.classes) if name in classes and truth.labels[:, at].any()]
        said, true, (alarm, miss) = flagged[:, columns], truth.labels[:, columns], _WEIGHTS[metric]
        counts = np.hstack([said & true, (said & true) + alarm * (said & ~true) + miss * (~said & true)])

        def macro(sums: np.ndarray) -> np.ndarray:
            return (sums[: len(columns)] / sums[len(columns) :].clip(1e-12)).sum(0) / len(columns)

        return self._resampler(split).drawn(macro, counts)

    def per_class(self, split: Split, key: str, title: str) -> DeferredTable:
        steps = self._measures(self.main, self.recipe, split)
        needed, cells = [*steps, *(step.scores for step in steps)], dict[Place, Deferred]()

        def rates(classes: Sequence[str], metric: Metric) -> Content:
            return pooled_content([self._rate(step, split, classes, metric) for step in steps], 1)

        for row, classes in {MACRO: self.classes, **{name: (name,) for name in self.classes}}.items():
            cells[row, "Classifier", "auroc"] = Deferred(needed, partial(self._auroc, steps, classes), self.main)
            for metric in ("precision", "recall", "f1"):
                published = PUBLISHED.get((row, metric)) if split == "test" else None
                cells[row, "Classifier", metric] = Deferred(
                    needed, partial(rates, classes, metric), self.main, published
                )
        note = "Label-supervised. Each class's threshold is the one with the best F1 on the validation split."
        return deferred_table(
            cells,
            key=key,
            title=title,
            axes=("Class", "Model"),
            split=split,
            notes=(note,),
            headline=split == self.options.split,
        )

    def backbones(self, rows: Mapping[str, Mapping[str, Any]]) -> list[DeferredTable]:
        """On the validation split whatever is reported elsewhere, since a backbone is chosen by them."""
        if not rows:
            return []
        recipes = {name: self.recipe.changed(changes) for name, changes in rows.items()}
        models = {name: self._seeds(name, recipe, recipe.subset) for name, recipe in recipes.items()}
        steps = {name: self._measures(models[name], recipe, "validation") for name, recipe in recipes.items()}
        first, *others = rows

        def compared(name: str) -> Content:
            sides = [[measured_by(self.study.plan.node(step)) for step in steps[side]] for side in (name, first)]
            return content_of(difference(sides[0], sides[1], "auroc"), sides[0][0].n, sides=(name, first))

        size = f"Each is trained on the same {len(models[first][0].train_labels.value[0]):,} records."
        common = {"axes": ("Model", "Task"), "split": "validation", "notes": (size,)}
        values: dict[Place, Deferred] = {
            (name, MACRO, "auroc"): Deferred(steps[name], partial(self._auroc, steps[name], None), models[name])
            for name in rows
        }
        differences: dict[Place, Deferred] = {
            (name, f"Minus {first}", "auroc"): Deferred(
                [*steps[name], *steps[first]], partial(compared, name), [*models[name], *models[first]]
            )
            for name in others
        }
        tables = [deferred_table(values, key="backbones", title="Backbones", **common)]
        if others:
            outline = {"key": "backbones-differences", "title": "Backbones: paired differences", "role": "difference"}
            tables.append(deferred_table(differences, **outline, **common))
        return tables
