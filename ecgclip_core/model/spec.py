"""Everything that decides a model's architecture and its input."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from ecgclip_core.model.encoder import Encoder
from ecgclip_core.model.hub import pinned_revision
from ecgclip_core.settings import Settings
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representation import Representation


class Text(Settings):
    """Any transformers encoder, by its name on the Hub or its folder. None is a tiny BERT that starts from scratch."""

    name: str | Path | None = "emilyalsentzer/Bio_ClinicalBERT"
    revision: str | None = None
    frozen: bool = False  # then its features are computed once, and only a small head is trained
    pooling: Literal["cls", "mean"] = "cls"
    max_tokens: int = Field(default=128, ge=8, le=512)
    options: dict[str, Any] = {}  # overrides of the model's configuration

    @field_validator("name")
    @classmethod
    def _folder_is_a_path(cls, name: str | Path | None) -> str | Path | None:
        return Path(name).resolve() if name and Path(name, "config.json").is_file() else name

    @model_validator(mode="after")
    def _frozen_is_pretrained(self) -> Self:
        if self.frozen and self.name is None:
            raise ValueError("A text tower from scratch cannot be frozen. Set text.name, or text.frozen=false.")
        return self

    def pinned(self) -> Self:
        if not isinstance(self.name, str):
            return self
        return self.changed({"revision": pinned_revision(self.name, self.revision)})

    def describe(self) -> str:
        if self.name is None:
            return "a tiny BERT, from scratch"
        name = self.name.name if isinstance(self.name, Path) else self.name
        return f"{name} ({'frozen, with a trained head' if self.frozen else 'fine-tuned'})"


class ModelSpec(Settings):
    signal: Signal
    input: Representation
    encoder: Encoder
    text: Text
    embedding_size: PositiveInt
    crop_s: PositiveFloat | None = None  # training sees one random crop of a window; scoring averages over several
