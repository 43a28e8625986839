"""A task for every kind of model that can train on a GPU, on generated ECGs and without a download."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import untrained_models
from ecgclip_core.data.synthetic_ecg import draw_ecg
from ecgclip_core.explain.classifier import Classifier, Labelled, LabelTask
from ecgclip_core.explain.recipe import ClassifierSpec
from ecgclip_core.language.answerer import Answerer, Asked
from ecgclip_core.language.connectors import Connector, Patches, Picture, Tower
from ecgclip_core.language.recipe import AnswererSpec, LanguageModel
from ecgclip_core.language.task import AnswerTask, Examples
from ecgclip_core.model.clip import Clip
from ecgclip_core.model.encoders.resnet1d import ResNet1d
from ecgclip_core.model.encoders.timm_image import TimmImage
from ecgclip_core.model.text_tower import FeatureTable, new_text_tower
from ecgclip_core.recipe import Recipe
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representation import Representation, stored_inputs
from ecgclip_core.signal.representations.sheet import Sheet
from ecgclip_core.signal.representations.waveform import Waveform
from ecgclip_core.training.contrastive import ContrastiveTask, Pairs
from ecgclip_core.training.examples import Windows, repeated_windows
from ecgclip_core.training.loop import Task

RECORDS = 16
PHRASES = ("sinus rhythm", "old inferior infarct", "left bundle branch block", "flat t waves in the lateral leads")
NARROW = TimmImage(name="resnet10t", pretrained=False, size_px=64, options={"channels": (16, 16, 32, 32)})
VIT = TimmImage(name="vit_tiny_patch16_224", pretrained=False, size_px=64, options={"img_size": 64, "depth": 1})


@cache
def signals_mv() -> np.ndarray:
    """[RECORDS, 12, 1000] at 100 Hz."""
    drawn = [draw_ecg([], 50 + 5 * record, np.random.default_rng(record)) for record in range(RECORDS)]
    return np.stack(drawn)[..., ::5].astype(np.float32) / 1000


def _windows(representation: Representation, count: int = RECORDS) -> Windows:
    return repeated_windows(stored_inputs(signals_mv(), Signal(), representation), np.arange(count))


def captions(count: int) -> list[str]:
    """Of 2 to about 40 words, as PTB-XL's are."""
    random = np.random.default_rng(0)
    return [", ".join(random.choice(PHRASES, min(random.geometric(0.3), 10))) for _ in range(count)]


def contrastive(recipe: Recipe, count: int = RECORDS) -> ContrastiveTask:
    spec, texts = recipe.spec(), captions(count)
    distinct = sorted(set(texts))
    features = np.random.default_rng(0).standard_normal((len(distinct), 32), np.float32)
    tower = FeatureTable(distinct, features) if spec.text.frozen else new_text_tower(spec.text)
    clip = Clip(spec, tower.width, pretrained=False)
    clip.text_tower = tower
    validation = Pairs(_windows(spec.input), texts[:RECORDS])
    return ContrastiveTask(clip, recipe.loss, Pairs(_windows(spec.input, count), texts), validation)


def classifying() -> LabelTask:
    spec = ClassifierSpec(signal=Signal(), input=Sheet(px_per_mm=1), encoder=NARROW, classes=("slow", "even"))
    rows = np.arange(RECORDS)
    labelled = Labelled(_windows(spec.input), rows, np.stack([rows < 8, rows % 2 == 0], 1))
    return LabelTask(Classifier(spec, pretrained=False), labelled, labelled)


def answering(model: LanguageModel, connector: Connector | None) -> AnswerTask:
    if isinstance(connector, Picture):
        stored = np.stack([connector.drawn(window, Signal()) for window in signals_mv()])
    elif isinstance(connector, Tower):
        stored = np.random.default_rng(0).standard_normal((RECORDS, 32), np.float32)
    else:
        stored = stored_inputs(signals_mv(), Signal(), Waveform())
    asked = [Asked(f"Is there {PHRASES[row % 4]}?", (row,) if connector else ()) for row in range(RECORDS)]
    answers = ["yes" if row < 8 else "not at all" for row in range(RECORDS)]
    examples = Examples(asked, answers, Windows([stored], np.arange(RECORDS)) if connector else None)
    patches = connector.patches(torch.from_numpy(stored)) if connector else None
    answerer = Answerer(AnswererSpec(model=model, signal=Signal(), ecg=connector), patches, [one.text for one in asked])
    return AnswerTask(answerer, examples, examples, 1, 0)


@dataclass(frozen=True)
class Miniature:
    task: Callable[[], Task]
    training: dict[str, Any]  # settings


def miniatures(folder: Path) -> dict[str, Miniature]:
    """The transformers are saved in `folder` and loaded from it, as pretrained ones are."""
    bert = untrained_models.bert(folder / "bert", " ".join(PHRASES).split(), **untrained_models.SMALL)
    roberta = untrained_models.text_encoder(folder / "roberta")
    llama, bloom = (
        LanguageModel(name=untrained_models.causal_model(folder / kind, kind), longest_answer=12)
        for kind in ("llama", "bloom")
    )
    base = Recipe(encoder=NARROW, embedding_size=32).changed({"text.name": bert})
    waveform = {"input": Waveform(), "encoder": ResNet1d(widths=(16, 32), blocks=1), "crop_s": 2.5}

    def clip(changes: dict[str, Any], **training: Any) -> Miniature:
        return Miniature(partial(contrastive, base.changed(changes)), training)

    return {
        "ResNet and BERT": clip({}),
        "ResNet and BERT, accumulated and clipped": clip({}, accumulate=2, clip_norm=1),
        "ViT and XLM-R, checkpointed, bf16": clip(
            {
                "input": "Spectrogram",
                "encoder": VIT,
                "loss": "MultiPositive",
                "text.name": roberta,
                "text.pooling": "mean",
            },
            gradient_checkpointing=True,
            precision="bf16",
        ),
        "1D ResNet, crops, frozen text, sigmoid loss": clip(waveform | {"text.frozen": True, "loss": "Sigmoid"}),
        "BERT from scratch, fp32": clip(waveform | {"text.name": None}, precision="fp32"),
        "Sheet classifier": Miniature(classifying, {"accumulate": 2}),
        "Llama, patches": Miniature(partial(answering, llama, Patches(count=2)), {"gradient_checkpointing": True}),
        "Llama, picture": Miniature(
            partial(answering, llama, Picture(px_per_mm=1, rows=2, columns=1)), {"accumulate": 2}
        ),
        "Llama, gated tower": Miniature(
            partial(answering, llama.changed({"ecg_position": "after"}), Tower(gates=2)), {}
        ),
        "Llama, blind": Miniature(partial(answering, llama, None), {}),
        "Bloom, a row for each question": Miniature(partial(answering, bloom, Patches()), {}),
    }
