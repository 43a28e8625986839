"""Captions, and a frozen text tower's features for them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import save

from ecgclip_core.model.hub import HubModel
from ecgclip_core.model.spec import Text
from ecgclip_core.text.captions import TERM_SEPARATOR, Captions
from orchestrator.engine.step import Data, Facts, Job, Needs, Step
from orchestrator.engine.store import Result
from orchestrator.steps.sizes import loading_bytes

if TYPE_CHECKING:
    from ecgclip_core.model.text_tower import FeatureTable

TEXTS_PER_CALL = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class MakeCaptions(Step):
    kind = "captions"
    train: Data[list[Any]]  # what each record's caption is made from; empty for a record that is not to be used
    validation: Data[list[Any]]
    captions: Captions

    def made(self) -> dict[str, list[str]]:
        texts = self.captions.texts(self.train.value, self.validation.value)
        return dict(zip(("train", "validation"), texts, strict=True))

    def run(self, job: Job) -> Facts:
        made = self.made()
        job.output.write_json("captions.json", made)
        return {split: sum(map(bool, captions)) for split, captions in made.items()}


@dataclass(frozen=True, eq=False, kw_only=True)
class TextFeatures(Step):
    kind = "text"
    texts: MakeCaptions | Data[list[str]]
    text: Text
    on_gpu: bool

    def run(self, job: Job) -> Facts:
        import torch

        from ecgclip_core.model.text_tower import new_text_tower

        if isinstance(self.texts, Data):
            wanted = self.texts.value
        else:
            wanted = [
                text for texts in job.results[self.texts].files.read_json("captions.json").values() for text in texts
            ]
        texts = sorted(
            {line for text in wanted for line in text.split(TERM_SEPARATOR)}, key=lambda text: (len(text), text)
        )
        tower = new_text_tower(self.text).to(job.device).eval()
        parts = []
        with torch.no_grad():
            for start in range(0, len(texts), TEXTS_PER_CALL):
                parts.append(tower(texts[start : start + TEXTS_PER_CALL]).cpu().numpy())
                job.report(min((start + TEXTS_PER_CALL) / len(texts), 1), {})
        job.output.write_json("texts.json", texts)
        job.output.write("features.safetensors", save({"features": np.concatenate(parts)}))
        return {"texts": len(texts)}

    def check(self) -> None:
        self.text.folder()

    def loads(self) -> list[HubModel | Path]:
        return self.text.loads()

    def memory_bytes(self) -> int:
        return loading_bytes(self.loads())

    def needs(self) -> Needs:
        return Needs(gpus=int(self.on_gpu))

    def pace(self) -> tuple[Any, float]:
        return (repr(self.text), self.on_gpu, isinstance(self.texts, Data)), 1


def random_feature_table(captions: Iterable[str], width: int = 768) -> FeatureTable:
    """For a rehearsal. The head that reads it is a small part of a step, so a base-size tower's width serves for any."""
    from ecgclip_core.model.text_tower import FeatureTable

    texts = sorted({line for caption in captions for line in caption.split(TERM_SEPARATOR)})
    return FeatureTable(texts, np.random.default_rng(0).standard_normal((len(texts), width), np.float32))


def feature_table(results: Iterable[Result]) -> FeatureTable:
    from ecgclip_core.model.text_tower import FeatureTable

    tables = [
        (result.files.read_json("texts.json"), result.arrays("features.safetensors")["features"]) for result in results
    ]
    return FeatureTable([text for texts, _ in tables for text in texts], np.concatenate([rows for _, rows in tables]))
