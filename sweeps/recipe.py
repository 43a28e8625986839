"""A ladder from the published recipe to a far better one, one change on each rung, and what the best one can do.

python sweeps/recipe.py --data DIR --preset cpu --validation-only
python sweeps/recipe.py --data DIR --preset cpu --only 'superclass / waveform' --export DIR
"""

from functools import reduce
from typing import Any

from ecgclip_core.text.prompts import Prompts
from ecgclip_core.text.statements import member_prompts
from sweeps.api import Chapman, Preset, Recipe, Scalogram, Spectrogram, Study, Waveform, main
from sweeps.presets import MINI_LM

AS_CHANNELS: dict[str, Any] = {"leads_as_channels": True, "keep_amplitude": True, "signed": True}
SIGNED_SCALOGRAM = {
    "input": Scalogram(scales=8, low_hz=1.5, high_hz=30, columns=400, **AS_CHANNELS),
    "encoder.stem_stride": 1,
}
SIGNED_SPECTROGRAM = {
    "input": Spectrogram(window_s=0.12, hop_s=0.02, high_hz=35, columns=400, **AS_CHANNELS),
    "encoder.stem_stride": 1,
}
# One condition of each kind, named before any model was trained without them.
UNSEEN = {
    "CLBBB": r"left bundle|linksschenkel|lbbb|\blsb\b|vänster\w* skänkel|schenkelblock.*links",
    "_AVB": r"a-?v[- ]?block|atrioventricular block|prolonged pr|pr interval",
    "LVH": r"lvh|hypertro|sokolow",
}


def rungs(preset: Preset) -> dict[str, dict[str, Any]]:
    frozen = {"A frozen text tower": {"text": MINI_LM}} if preset.name == "paper" else {}
    longer = {"train.batch_size": 64, "train.learning_rate": 5e-3, "train.epochs": 10}
    return {
        "Published recipe": {},
        "Classes prompted by their members": {"prompts": member_prompts()},
        **frozen,
        "Leads as channels of a 1D ResNet": {"input.leads_as_channels": True, "encoder": preset.resnet1d},
        "Amplitude kept": {"signal.standardise": False, "input.keep_amplitude": True},
        "Reports normalised": {"captions.normalise": True},
        "Equal reports as positives": {"loss": "MultiPositive"},
        "Reports as terms": {"captions.terms": 1000},
        "A sigmoid loss": {"loss": "Sigmoid", "loss.temperature": 0.1},
        "Standard findings weigh most": {"loss.other_weight": 0.01},
        "Each class scored alone": {"prompts.relative": False},
        "Crops of 2.5 s": {"crop_s": 2.5},
        "A signed, finer scalogram": SIGNED_SCALOGRAM,
        "The waveform itself": {"input": Waveform(), "encoder.stem_stride": 2},
        **({"Longer training": longer} if preset.name == "cpu" else {}),
    }


def first_recipe(preset: Preset) -> Recipe:
    """On CPUs these models are so small that two side by side finish sooner than one on two workers."""
    return preset.recipe.changed({"train.workers": 1} if preset.name == "cpu" else {})


def best_recipe(preset: Preset) -> Recipe:
    return reduce(Recipe.changed, rungs(preset).values(), first_recipe(preset))


def recipe(preset: Preset) -> Study:
    ladder, best = rungs(preset), best_recipe(preset)
    by_name = {"prompts": Prompts(templates=("{}",), relative=False)}
    study = Study("recipe", base=best)
    study.models(
        {
            "Waveform": {},
            "Scalogram": SIGNED_SCALOGRAM,
            "Spectrogram": SIGNED_SPECTROGRAM,
            "Label-supervised": {"captions": "LabelCaptions", "loss.other_weight": 1, **by_name},
        }
    )
    published = {name: value for name, value in first_recipe(preset) if value != getattr(best, name)}
    study.grid(
        "Ladder",
        rows=ladder,
        columns={"Ladder": published},
        against="previous",
        tasks=("superclass", "subclass"),
        seeds=1,
    )
    study.grid(
        "Rewording",
        columns={"Reworded": {}},
        rows={
            "Members": {},
            "Members in a sentence": {"prompts.templates": ("this ecg shows {}",)},
            "Members, hedged": {"prompts.templates": ("possible {}", "probably {}")},
            "Class names": by_name,
        },
        tasks=("superclass", "subclass"),
    )
    study.classes(
        "Unseen conditions",
        task="subclass",
        rows=list(UNSEEN),
        columns={"Seen": {}, "Unseen": {"train.without": UNSEEN}},
    )
    study.external(Chapman())
    return study


if __name__ == "__main__":
    main(recipe)
