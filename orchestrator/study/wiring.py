"""Recipes to steps. Whatever two recipes have in common becomes the same step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from ecgclip_core.data.cohort import Cohort, Split
from ecgclip_core.data.slices import has_or_mentions, in_slice
from ecgclip_core.data.source import Source
from ecgclip_core.errors import DataAbsentError, InputError
from ecgclip_core.evaluation.probe import age_and_sex_features
from ecgclip_core.model.header import spec_of
from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.recipe import Recipe
from ecgclip_core.settings import key_of_settings, suggestion
from ecgclip_core.text.prompts import PromptSet, prompt_texts
from ecgclip_core.training.settings import Training
from orchestrator.engine.step import Data, Step
from orchestrator.steps.embed import Embed
from orchestrator.steps.inputs import Inputs
from orchestrator.steps.score import GivenScores, LinearProbe, ZeroShot
from orchestrator.steps.texts import MakeCaptions, TextFeatures
from orchestrator.steps.train import GivenWeights, Train, Untrained, Weighted
from orchestrator.study.cohorts import MAIN_TASK, Cohorts, data_of, files_of, labels_of, records_of, tasks_of
from orchestrator.study.given_scores import given_scores, on_one_scale

Made = TypeVar("Made")
Origin = Literal["trained", "weights", "scores", "untrained", "always yes", "age and sex"]


@dataclass(frozen=True, eq=False)
class Subject:
    """Something that scores records: one seed of a recipe, a user's file, or a baseline."""

    name: str
    origin: Origin
    recipe: Recipe  # for a file or a baseline, it gives the cohort and the prompts
    file: Path | None = None
    column: str = ""
    main: bool = False
    release: str = ""
    supervision: str = ""


@dataclass(frozen=True)
class Scoring:
    step: Step
    cohort: Cohort
    split: Split
    classes: dict[str, tuple[str, ...]]  # the columns of each task's scores
    calibrated: bool = True


@dataclass
class Wiring:
    cohorts: Cohorts
    made: dict[Any, Any] = field(default_factory=dict)

    def once(self, key: Any, make: Callable[[], Made]) -> Made:
        if key not in self.made:
            self.made[key] = make()
        return self.made[key]

    def spec(self, subject: Subject) -> ModelSpec:
        return self.once(("spec", subject), lambda: spec_of(subject.file) if subject.file else subject.recipe.spec())

    def cohort(self, subject: Subject, external: Source | None = None) -> Cohort:
        signal = self.spec(subject).signal if subject.origin == "weights" else subject.recipe.signal
        training = self.cohorts.training(subject.recipe.cohort, signal)
        return self.cohorts.external(external, signal, training) if external else training

    def inputs(self, subject: Subject, cohort: Cohort, split: Split) -> Inputs:
        spec = self.spec(subject)
        changed = "".join(f", {name}={value}" for name, value in spec.input.model_dump(exclude_defaults=True).items())
        changed += "" if spec.signal.standardise else ", in mV"
        label = f"{type(spec.input).__name__}{changed}, {spec.signal.rate_hz:g} Hz, {cohort.name} {split}"
        return self.once(
            ("inputs", cohort, split, key_of_settings((spec.signal, spec.input))),
            lambda: Inputs(label=label, records=files_of(cohort, split), signal=spec.signal, input=spec.input),
        )

    def model(self, subject: Subject) -> Weighted:
        """The step whose result is the subject's weights."""
        return self.once(("model", subject), lambda: self._model(subject))

    def _model(self, subject: Subject) -> Weighted:
        cohort, recipe, spec = self.cohort(subject), subject.recipe, self.spec(subject)
        if subject.file:
            return GivenWeights(label=subject.name, file=subject.file, spec=spec)
        if subject.origin == "untrained":
            return Untrained(label=subject.name, spec=spec, seed=recipe.train.seed)
        captions = self.once(
            ("captions", cohort, key_of_settings((recipe.captions, recipe.train.on, recipe.train.without))),
            lambda: self._captions(subject),
        )
        features = self._features(subject, captions) if not recipe.train.init_from else ()
        selection = None
        if recipe.train.keep == "best_auroc":
            labels, prompts = labels_of(cohort, "validation").value, self.prompts(subject)[MAIN_TASK]
            selection = data_of(
                {
                    "prompts": prompts,
                    "relative": recipe.prompts.relative,
                    "labels": labels.of_task[MAIN_TASK],
                    "scored": labels.scored,
                }
            )
            features += self._features(subject, data_of(prompt_texts(prompts))) if features else ()
        return Train(
            label=subject.name,
            spec=spec,
            loss=recipe.loss,
            training=Training(**{name: value for name, value in recipe.train if name in Training.model_fields}),
            train=self.inputs(subject, cohort, "train"),
            validation=self.inputs(subject, cohort, "validation"),
            captions=captions,
            features=features,
            init_from=recipe.train.init_from,
            selection=selection,
        )

    def _captions(self, subject: Subject) -> MakeCaptions:
        recipe, cohort = subject.recipe, self.cohort(subject)
        classes = {name for names in cohort.tasks.values() for name in names}
        if unknown := recipe.train.without.keys() - classes:
            raise InputError(
                f'train.without: {cohort.title} has no class "{min(unknown)}". {suggestion(min(unknown), classes)}'
            )

        def texts(split: Split) -> Data[list[Any]]:
            records = records_of(cohort, split)
            kept = in_slice(records, recipe.train.on) & ~has_or_mentions(records, recipe.train.without)
            found = [text if keep else "" for text, keep in zip(recipe.captions.sources(records), kept, strict=True)]
            if sum(map(bool, found)) < 2 * recipe.train.workers:
                within = f" within train.on={recipe.train.on}" if recipe.train.on else ""
                raise InputError(
                    f'Too few {split} records of {cohort.title}{within} have a report to train "{subject.name}" on.'
                )
            return data_of(found)

        return MakeCaptions(
            label=subject.name, train=texts("train"), validation=texts("validation"), captions=recipe.captions
        )

    def _features(self, subject: Subject, texts: MakeCaptions | Data[list[str]]) -> tuple[TextFeatures, ...]:
        text, on_gpu = self.spec(subject).text, subject.recipe.train.device == "gpu"
        label = "prompts" if isinstance(texts, Data) else f"captions of {texts.label}"
        return (TextFeatures(label=label, texts=texts, text=text, on_gpu=on_gpu),) if text.frozen else ()

    def prompts(self, subject: Subject) -> dict[str, PromptSet]:
        cohort, prompts = self.cohort(subject), subject.recipe.prompts
        return self.once(
            ("prompts", cohort, key_of_settings(prompts)),
            lambda: {task: prompts.of(task, classes) for task, classes in tasks_of(cohort).items()},
        )

    def embed(self, subject: Subject, cohort: Cohort, split: Split) -> Embed:
        label, on_gpu = f"{subject.name}, {cohort.name} {split}", subject.recipe.train.device == "gpu"
        return self.once(
            ("embed", subject, cohort, split),
            lambda: Embed(
                label=label, model=self.model(subject), windows=self.inputs(subject, cohort, split), on_gpu=on_gpu
            ),
        )

    def scoring(self, subject: Subject, external: Source | None = None, probe_share: float | None = None) -> Scoring:
        cohort = self.cohort(subject, external)
        split: Split = "test" if external else self.cohorts.options.split

        def make() -> Scoring:
            if subject.origin in ("scores", "always yes"):
                return self._given(subject, cohort, split)
            if probe_share:
                return self._probe(subject, cohort, split, probe_share)
            return self._zero_shot(subject, cohort, split)

        return self.once(("scoring", subject, cohort, probe_share), make)

    def _zero_shot(self, subject: Subject, cohort: Cohort, split: Split) -> Scoring:
        own, prompts = self.cohort(subject), self.prompts(subject)
        unknown = [name for name in cohort.tasks.get(MAIN_TASK, ()) if name not in prompts[MAIN_TASK]]
        extra = subject.recipe.prompts.of(MAIN_TASK, unknown)
        texts = [text for prompt_set in (*prompts.values(), extra) for text in prompt_texts(prompt_set)]
        has_own_tower = subject.file or subject.recipe.train.init_from
        step = ZeroShot(
            label=f"{subject.name}, {cohort.name}",
            model=self.model(subject),
            features=() if has_own_tower else self._features(subject, data_of(texts)),
            prompts=data_of(prompts),
            relative=subject.recipe.prompts.relative,
            extra=data_of(extra),
            validation=self.embed(subject, own, "validation"),
            labels=labels_of(own, "validation"),
            target=self.embed(subject, cohort, split),
        )
        return Scoring(step, cohort, split, tasks_of(own) | {MAIN_TASK: (*prompts[MAIN_TASK], *unknown)})

    def _probe(self, subject: Subject, cohort: Cohort, split: Split, share: float) -> Scoring:
        def features(split: Split) -> Embed | Data[np.ndarray]:
            if subject.origin != "age and sex":
                return self.embed(subject, cohort, split)
            records = records_of(cohort, split)
            return data_of(age_and_sex_features(records["age"].cast(float).to_numpy(), records["sex"].to_list()))

        step = LinearProbe(
            label=f"{subject.name}, {share:.0%} of labels",
            train=features("train"),
            train_labels=labels_of(cohort, "train"),
            validation=features("validation"),
            labels=labels_of(cohort, "validation"),
            target=features(split),
            share=share,
            seed=subject.recipe.train.seed,
        )
        return Scoring(step, cohort, split, tasks_of(cohort))

    def _given(self, subject: Subject, cohort: Cohort, split: Split) -> Scoring:
        own, records, validation = self.cohort(subject), records_of(cohort, split), None
        target: dict[str, np.ndarray] | None
        if subject.file is None:
            target = {task: np.ones((len(records), len(classes))) for task, classes in tasks_of(cohort).items()}
        else:
            target = given_scores(subject.file, cohort, records, own=cohort is own)
            validation = (
                given_scores(subject.file, own, records_of(own, "validation"), own=True) if cohort is own else None
            )
        if target is None:
            message = f'The scores of "{subject.name}" hold no record of the {split} split of {cohort.title}.'
            raise InputError(message) if cohort is own else DataAbsentError(message)
        labels = labels_of(own, "validation")
        if subject.file:
            target, validation = on_one_scale(target, validation)
        step = GivenScores(
            label=f"{subject.name}, {cohort.name}",
            target=data_of(target),
            validation=data_of({task: scores[labels.value.scored] for task, scores in validation.items()})
            if validation
            else None,
            labels=labels if validation else None,
        )
        classes = {task: tasks_of(cohort)[task] for task in target}
        return Scoring(step, cohort, split, classes, calibrated=bool(validation) or subject.file is None)
