"""Everything that decides the explanation study. The defaults follow the publication, but send nothing anywhere."""

from __future__ import annotations

from pathlib import Path
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from ecgclip_core.catalogue import MODEL_PACKAGES, register_components
from ecgclip_core.data.source import Source
from ecgclip_core.data.sources.ptb_xl import PtbXl
from ecgclip_core.explain.chat import Chat
from ecgclip_core.explain.chats.local_model import LocalModel
from ecgclip_core.model.encoder import Encoder
from ecgclip_core.model.encoders.timm_image import TimmImage
from ecgclip_core.model.spec import Text
from ecgclip_core.settings import Settings
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representations.sheet import Sheet
from ecgclip_core.training.settings import Training

register_components((*MODEL_PACKAGES, "data.sources", "explain.chats"))


class ClassifierSpec(Settings):
    signal: Signal
    input: Sheet
    encoder: Encoder
    classes: tuple[str, ...]


class Writing(Settings):
    overlays: int = Field(default=3, ge=0, le=3)  # sent with the sheet, for so many of the top classes
    temperature: float = Field(default=0.2, ge=0, le=2)
    top_k: PositiveInt = 3
    max_tokens: PositiveInt = 1200


class BertScore(Settings):
    text: Text = Text(name="FacebookAI/xlm-roberta-large", max_tokens=512)
    layer: PositiveInt = 24


class ExplainRecipe(Settings):
    cohort: Source = PtbXl()
    signal: Signal = Signal(standardise=False)
    input: Sheet = Sheet()
    encoder: Encoder = TimmImage(size_px=None)
    train: Training = Training(batch_size=128, learning_rate=1e-3, weight_decay=0)
    subset: int = Field(default=5000, ge=10)  # training records on which backbones are compared
    ecgs: int = Field(default=200, ge=4, le=10_000)  # that get reports
    guide: Path | None = None  # a text file, in place of the built-in guide
    references: tuple[Path, ...] = ()  # or texts that the condenser makes a guide of
    writing: Writing = Writing()
    writer: Chat = LocalModel(name="HuggingFaceTB/SmolVLM-256M-Instruct")
    judge: Chat = LocalModel(name="HuggingFaceTB/SmolVLM-256M-Instruct")
    condenser: Chat = LocalModel(name="HuggingFaceTB/SmolLM2-135M-Instruct")
    translator: Chat | None = (
        None  # None: the rules that normalise reports, which beat a small model at PTB-XL's phrases
    )
    translations: Path | None = None  # a table of English reports, in place of the translator
    rounds: int = Field(default=5, ge=1, le=100)
    bertscore: BertScore = BertScore()

    @model_validator(mode="after")
    def _one_guide(self) -> Self:
        if self.guide and self.references:
            raise ValueError("Give a guide, or references to condense into one, but not both.")
        return self

    def spec(self, classes: tuple[str, ...]) -> ClassifierSpec:
        self.input.check(self.signal)
        return ClassifierSpec(signal=self.signal, input=self.input, encoder=self.encoder.pinned(), classes=classes)
