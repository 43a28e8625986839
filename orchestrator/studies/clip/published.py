"""What Fidan, Kulali and Laitinen (2026, doi:10.57967/hf/9559) state. The defaults of `Recipe` are their recipe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.recipe import Recipe
from ecgclip_core.settings import flat
from ecgclip_core.signal.representations.spectrogram import Spectrogram
from orchestrator.experiment.configuration import configuration
from orchestrator.experiment.context import Context
from orchestrator.records import Setting

STATED = (
    "cohort", "signal.rate_hz", "signal.window_s", "signal.highpass_hz", "signal.notch_hz", "signal.standardise",
    "input.kind", "input.wavelet", "input.scales", "input.low_hz", "input.high_hz", "encoder.kind", "encoder.pretrained",
    "encoder.size_px", "encoder.rgb", "text.name", "text.frozen", "embedding_size", "captions.expand_abbreviations",
    "loss.kind", "loss.temperature", "train.epochs", "train.batch_size", "train.learning_rate", "train.weight_decay",
    "train.warmup", "train.seed", "train.workers", "train.device",
)  # fmt: skip


def settings_of(context: Context, recipe: Recipe, spec: ModelSpec | None = None) -> dict[str, Any]:
    """`spec` brings pinned revisions. Long tables of text are left to the store's manifests."""
    values: dict[str, Any] = dict(recipe) | dict(spec or {}) | {"cohort": recipe.cohort.name}
    values["train"] = dict(recipe.train) | {"precision": recipe.train.resolved_precision()}
    for group, name in (("captions", "glossary"), ("prompts", "phrases")):
        if table := getattr(values[group], name):
            values[group] = values[group].model_copy(update={name: f"{len(flat(table))} entries"})
    unused = "loss.temperature" if recipe.train.init_from else ""
    return {name: value for name, value in context.shown(values).items() if name != unused}


def beside_the_published(context: Context, recipes: Sequence[Recipe]) -> list[Setting]:
    ours = [settings_of(context, recipe) for recipe in recipes]
    for settings in ours:
        settings["cohort"] += ", synthetic" if any(cohort.synthetic for cohort in context.cohorts.usable()[:1]) else ""
    published = (Recipe(input=Spectrogram()) if type(one.input) is Spectrogram else Recipe() for one in recipes)
    return configuration(ours, [settings_of(context, recipe) for recipe in published], STATED)
