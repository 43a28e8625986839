"""A recipe in words and as flat settings, for MLflow and the card. Paths never appear."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.recipe import Recipe
from ecgclip_core.redaction import publishable
from ecgclip_core.settings import flat
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.training.settings import Training
from orchestrator.engine.digests import Checksums
from orchestrator.engine.identity import canonical
from orchestrator.records import Setting
from orchestrator.study.declaration import Reference


def flat_settings(recipe: Recipe, checksums: Checksums, spec: ModelSpec | None = None) -> dict[str, Any]:
    """`spec` brings pinned revisions. Long tables of text are left to the store's manifests."""
    values = {name: value for name, value in recipe if name != "cohort"} | dict(spec or {})
    settings = {"cohort": recipe.cohort.name} | canonical(values, checksums)
    settings["train"]["precision"] = recipe.train.resolved_precision()
    for group, name in (("captions", "glossary"), ("prompts", "phrases")):
        if settings[group].get(name):
            settings[group][name] = f"{len(flat(settings[group][name]))} entries"
    return {name: value for name, value in flat(publishable(settings)).items() if value != {}}


def settings_of(values: Mapping[str, Any], checksums: Checksums) -> dict[str, Any]:
    return {name: value for name, value in flat(publishable(canonical(values, checksums))).items() if value != {}}


def seeded(name: str, training: Training, seeds: int) -> list[tuple[str, Training]]:
    """A name and settings for each seed of one model."""
    numbers = range(training.seed, training.seed + seeds)
    return [(f"{name}, seed {seed}" if seeds > 1 else name, training.changed({"seed": seed})) for seed in numbers]


def _described_cleaning(signal: Signal) -> str:
    cleaning = [
        f"{signal.highpass_hz:g} Hz high-pass" if signal.highpass_hz else "",
        f"{signal.notch_hz:g} Hz notch" if signal.notch_hz else "",
        "standardised per lead" if signal.standardise else "kept in millivolts",
    ]
    return ", ".join(filter(None, cleaning))


def described_signal(signal: Signal) -> str:
    return f"12 leads, {signal.window_s:g} s at {signal.rate_hz:g} Hz, {_described_cleaning(signal)}"


def described_model(spec: ModelSpec) -> dict[str, str]:
    signal = spec.signal
    return {
        "Signal": f"12 leads, {signal.window_s:g} s at {signal.rate_hz:g} Hz"
        + (f", in crops of {spec.crop_s:g} s" if spec.crop_s else ""),
        "Cleaning": _described_cleaning(signal),
        "Input": spec.input.describe(),
        "ECG encoder": spec.encoder.describe(),
        "Text encoder": spec.text.describe(),
        "Embedding": f"{spec.embedding_size} dimensions",
    }


def described_training(recipe: Recipe) -> dict[str, str]:
    train = recipe.train
    kept = {"lowest_loss": "lowest validation loss", "best_auroc": "best validation AUROC"}[train.keep]
    start = ", starting from supplied weights" if train.init_from else ""
    return {
        "Captions": recipe.captions.describe(),
        "Loss": recipe.loss.describe(),
        "Training": f"{train.describe()}{start}; the epoch with the {kept} is kept",
    }


def setting_text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)


def configuration(recipes: list[Recipe], reference: Reference | None, checksums: Checksums) -> tuple[Setting, ...]:
    """The main models' settings. One that the reference lacks, or gives another value, is "changed"."""
    ours = [flat_settings(recipe, checksums) for recipe in recipes]
    theirs = [
        flat_settings(
            reference.recipe.changed({"input": type(recipe.input)()} if _is_published_input(recipe) else {}), checksums
        )
        for recipe in recipes
        if reference
    ]
    return compared_settings(ours, theirs, reference.stated if reference else ())


def compared_settings(
    ours: Sequence[Mapping[str, Any]], theirs: Sequence[Mapping[str, Any]], stated: Collection[str]
) -> tuple[Setting, ...]:
    """Flat settings against those of the published recipe, if there is one."""
    lines = []
    for name in dict.fromkeys(name for settings in ours for name in settings):
        value, expected = (
            " / ".join(dict.fromkeys(setting_text(s[name]) for s in side if name in s)) for side in (ours, theirs)
        )
        if value == "null" and expected in ("null", ""):
            continue
        if not theirs or value == expected:
            lines.append(Setting(name=name, value=value, source="published" if name in stated else "assumed"))
        else:
            lines.append(Setting(name=name, value=value, source="changed", published=expected))
    return tuple(lines)


def _is_published_input(recipe: Recipe) -> bool:
    return type(recipe.input).__name__ in ("Scalogram", "Spectrogram")
