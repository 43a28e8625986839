"""Everything that decides a model's architecture and its input."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ecgclip_core.model.encoder import Encoder
from ecgclip_core.model.hub import ModelName, Pretrained
from ecgclip_core.settings import Settings
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representation import Representation


class Text(Pretrained):
    """Any transformers encoder, by its name on the Hub or its folder. None is a tiny BERT that starts from scratch."""

    name: ModelName = "emilyalsentzer/Bio_ClinicalBERT"
    frozen: bool = False  # then its features are computed once, and only a small head is trained
    pooling: Literal["cls", "mean"] = "cls"
    max_tokens: int = Field(default=128, ge=8, le=512)
    options: dict[str, Any] = {}  # overrides of the model's configuration

    @model_validator(mode="after")
    def _frozen_is_pretrained(self) -> Self:
        if self.frozen and self.name is None:
            raise ValueError("A text tower from scratch cannot be frozen. Set text.name, or text.frozen=false.")
        return self

    def describe(self) -> str:
        return "a tiny BERT, from scratch" if self.name is None else self.describe_architecture()

    def describe_architecture(self) -> str:
        if self.name is None:
            return "a tiny BERT"
        return f"{self.title()} ({'frozen, with a trained head' if self.frozen else 'fine-tuned'})"


class ModelSpec(Settings):
    signal: Signal
    input: Representation
    encoder: Encoder
    text: Text
    embedding_size: PositiveInt
    crop_s: PositiveFloat | None = None  # training sees one random crop of a window; scoring averages over several
