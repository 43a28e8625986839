"""Recipes to steps. Whatever two recipes have in common becomes the same step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ecgclip_core.data.cohort import MAIN_TASK, Cohort, Split
from ecgclip_core.data.given_scores import given_scores, on_one_scale
from ecgclip_core.data.slices import has_or_mentions, in_slice
from ecgclip_core.data.source import Source
from ecgclip_core.errors import DataAbsentError, InputError
from ecgclip_core.evaluation.probe import age_and_sex_features
from ecgclip_core.model.brought import lineage_of
from ecgclip_core.model.description import described_training
from ecgclip_core.model.header import spec_of
from ecgclip_core.model.lineage import Lineage
from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.model.supervision import Supervision
from ecgclip_core.settings import key_of_settings, suggestion
from ecgclip_core.text.prompts import PromptSet, prompt_texts
from ecgclip_core.training.settings import Training
from orchestrator.engine.step import Data, Step
from orchestrator.experiment.cohorts import data_of, files_of, labels_of, lineage_on, records_of
from orchestrator.experiment.context import Context
from orchestrator.steps.embed import Embed
from orchestrator.steps.inputs import Inputs
from orchestrator.steps.score import GivenScores, LinearProbe, ZeroShot
from orchestrator.steps.texts import MakeCaptions, TextFeatures
from orchestrator.steps.train import GivenWeights, Train, Untrained, Weighted
from orchestrator.studies.clip.variants import Variant

Made = TypeVar("Made")


@dataclass(frozen=True, eq=False)
class Scoring:
    step: Step
    cohort: Cohort
    split: Split
    classes: dict[str, tuple[str, ...]]  # the columns of each task's scores
    calibrated: bool = True


class ClipGraph:
    def __init__(self, context: Context) -> None:
        self.context, self.cohorts, self.made = context, context.cohorts, dict[Any, Any]()

    def once(self, key: Any, make: Callable[[], Made]) -> Made:
        if key not in self.made:
            self.made[key] = make()
        return self.made[key]

    def spec(self, variant: Variant) -> ModelSpec:
        return self.once(("spec", variant), lambda: spec_of(variant.file) if variant.file else variant.recipe.spec())

    def cohort(self, variant: Variant, external: Source | None = None) -> Cohort:
        signal = self.spec(variant).signal if variant.origin == "weights" else variant.recipe.signal
        training = self.cohorts.training(variant.recipe.cohort, signal)
        return self.cohorts.external(external, signal, training) if external else training

    def lineage(self, variant: Variant) -> Lineage:
        """Of a model that is trained here, or brought as weights."""
        return self.once(
            ("lineage", variant), lambda: lineage_of(variant.file) if variant.file else self._lineage(variant)
        )

    def _lineage(self, variant: Variant) -> Lineage:
        recipe = variant.recipe
        own = lineage_on(self.cohort(variant), recipe.captions.supervision(), described_training(recipe))
        return lineage_of(recipe.train.init_from).fine_tuned(own) if recipe.train.init_from else own

    def supervision(self, variant: Variant) -> Supervision:
        if variant.origin not in ("trained", "weights"):
            return Supervision(variant.supervision or "none")
        found = self.lineage(variant).supervision
        return found._replace(words=f"{found.words}, weights as supplied") if variant.file else found

    def cohorts_seen(self, variant: Variant) -> list[str]:
        """The names of the published cohorts that it, or a parent, was trained on."""
        generations = self.lineage(variant).generations() if variant.origin in ("trained", "weights") else ()
        return [one.trained_on.name for one in generations if one.trained_on and not one.trained_on.private]

    def inputs(self, variant: Variant, cohort: Cohort, split: Split) -> Inputs:
        spec = self.spec(variant)
        changed = "".join(f", {name}={value}" for name, value in spec.input.model_dump(exclude_defaults=True).items())
        changed += "" if spec.signal.standardise else ", in mV"
        label = f"{type(spec.input).__name__}{changed}, {spec.signal.rate_hz:g} Hz, {cohort.name} {split}"
        return self.once(
            ("inputs", cohort, split, key_of_settings((spec.signal, spec.input))),
            lambda: Inputs(label=label, records=files_of(cohort, split), signal=spec.signal, input=spec.input),
        )

    def model(self, variant: Variant) -> Weighted:
        """The step whose result is the variant's weights."""
        return self.once(("model", variant), lambda: self._model(variant))

    def _model(self, variant: Variant) -> Weighted:
        cohort, recipe, spec = self.cohort(variant), variant.recipe, self.spec(variant)
        if variant.file:
            return GivenWeights(label=variant.name, file=variant.file, spec=spec)
        if variant.origin == "untrained":
            return Untrained(label=variant.name, spec=spec, seed=recipe.train.seed)
        captions = self.once(
            ("captions", cohort, key_of_settings((recipe.captions, recipe.train.on, recipe.train.without))),
            lambda: self._captions(variant),
        )
        features = self._features(variant, captions) if not recipe.train.init_from else ()
        selection = None
        if recipe.train.keep == "best_auroc":
            labels, prompts = labels_of(cohort, "validation").value, self.prompts(variant)[MAIN_TASK]
            selection = data_of(
                {
                    "prompts": prompts,
                    "relative": recipe.prompts.relative,
                    "labels": labels.of_task[MAIN_TASK],
                    "scored": labels.scored,
                }
            )
            features += self._features(variant, data_of(prompt_texts(prompts))) if features else ()
        return Train(
            label=variant.name,
            spared=() if cohort.is_uneven else ("Train 2",),
            spec=spec,
            loss=recipe.loss,
            training=Training(**{name: value for name, value in recipe.train if name in Training.model_fields}),
            train=self.inputs(variant, cohort, "train"),
            validation=self.inputs(variant, cohort, "validation"),
            captions=captions,
            features=features,
            init_from=recipe.train.init_from,
            selection=selection,
        )

    def _captions(self, variant: Variant) -> MakeCaptions:
        recipe, cohort = variant.recipe, self.cohort(variant)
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
                    f'Too few {split} records of {cohort.title}{within} have a report to train "{variant.name}" on.'
                )
            return data_of(found)

        return MakeCaptions(
            label=variant.name, train=texts("train"), validation=texts("validation"), captions=recipe.captions
        )

    def _features(self, variant: Variant, texts: MakeCaptions | Data[list[str]]) -> tuple[TextFeatures, ...]:
        text, on_gpu = self.spec(variant).text, variant.recipe.train.device == "gpu"
        label = "prompts" if isinstance(texts, Data) else f"captions of {texts.label}"
        return (TextFeatures(label=label, texts=texts, text=text, on_gpu=on_gpu),) if text.frozen else ()

    def prompts(self, variant: Variant) -> dict[str, PromptSet]:
        cohort, prompts = self.cohort(variant), variant.recipe.prompts
        return self.once(
            ("prompts", cohort, key_of_settings(prompts)),
            lambda: {task: prompts.of(task, classes) for task, classes in cohort.label_sets().items()},
        )

    def embed(self, variant: Variant, cohort: Cohort, split: Split) -> Embed:
        label, on_gpu = f"{variant.name}, {cohort.name} {split}", variant.recipe.train.device == "gpu"
        return self.once(
            ("embed", variant, cohort, split),
            lambda: Embed(
                label=label, model=self.model(variant), windows=self.inputs(variant, cohort, split), on_gpu=on_gpu
            ),
        )

    def scoring(self, variant: Variant, external: Source | None = None, probe_share: float | None = None) -> Scoring:
        cohort = self.cohort(variant, external)
        split: Split = "test" if external else self.cohorts.options.split

        def make() -> Scoring:
            if variant.origin in ("scores", "always yes"):
                return self._given(variant, cohort, split)
            if probe_share:
                return self._probe(variant, cohort, split, probe_share)
            return self._zero_shot(variant, cohort, split)

        return self.once(("scoring", variant, cohort, probe_share), make)

    def _zero_shot(self, variant: Variant, cohort: Cohort, split: Split) -> Scoring:
        own, prompts = self.cohort(variant), self.prompts(variant)
        unknown = [name for name in cohort.tasks.get(MAIN_TASK, ()) if name not in prompts[MAIN_TASK]]
        extra = variant.recipe.prompts.of(MAIN_TASK, unknown)
        texts = [text for prompt_set in (*prompts.values(), extra) for text in prompt_texts(prompt_set)]
        has_own_tower = variant.file or variant.recipe.train.init_from
        step = ZeroShot(
            label=f"{variant.name}, {cohort.name}",
            model=self.model(variant),
            features=() if has_own_tower else self._features(variant, data_of(texts)),
            prompts=data_of(prompts),
            relative=variant.recipe.prompts.relative,
            extra=data_of(extra),
            validation=self.embed(variant, own, "validation"),
            labels=labels_of(own, "validation"),
            target=self.embed(variant, cohort, split),
        )
        return Scoring(step, cohort, split, own.label_sets() | {MAIN_TASK: (*prompts[MAIN_TASK], *unknown)})

    def _probe(self, variant: Variant, cohort: Cohort, split: Split, share: float) -> Scoring:
        def features(split: Split) -> Embed | Data[np.ndarray]:
            if variant.origin != "age and sex":
                return self.embed(variant, cohort, split)
            records = records_of(cohort, split)
            return data_of(age_and_sex_features(records["age"].cast(float).to_numpy(), records["sex"].to_list()))

        step = LinearProbe(
            label=f"{variant.name}, {share:.0%} of labels",
            train=features("train"),
            train_labels=labels_of(cohort, "train"),
            validation=features("validation"),
            labels=labels_of(cohort, "validation"),
            target=features(split),
            share=share,
            seed=variant.recipe.train.seed,
        )
        return Scoring(step, cohort, split, cohort.label_sets())

    def _given(self, variant: Variant, cohort: Cohort, split: Split) -> Scoring:
        own, records, validation = self.cohort(variant), records_of(cohort, split), None
        target: dict[str, np.ndarray] | None
        if variant.file is None:
            target = {task: np.ones((len(records), len(classes))) for task, classes in cohort.label_sets().items()}
        else:
            target = given_scores(variant.file, cohort, records, own=cohort is own)
            validation = (
                given_scores(variant.file, own, records_of(own, "validation"), own=True) if cohort is own else None
            )
        if target is None:
            message = f'The scores of "{variant.name}" hold no record of the {split} split of {cohort.title}.'
            raise InputError(message) if cohort is own else DataAbsentError(message)
        labels = labels_of(own, "validation")
        if variant.file:
            target, validation = on_one_scale(target, validation)
        step = GivenScores(
            label=f"{variant.name}, {cohort.name}",
            target=data_of(target),
            validation=data_of({task: scores[labels.value.scored] for task, scores in validation.items()})
            if validation
            else None,
            labels=labels if validation else None,
        )
        classes = {task: cohort.label_sets()[task] for task in target}
        return Scoring(step, cohort, split, classes, calibrated=bool(validation) or variant.file is None)
