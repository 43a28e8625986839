"""Everything that decides one ECG-language model. The defaults are the published, encoder-free recipe."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from ecgclip_core.data.source import Source
from ecgclip_core.data.sources.ptb_xl import PtbXl
from ecgclip_core.language.connectors import Connector, Patches
from ecgclip_core.model.hub import ModelName, Pretrained
from ecgclip_core.recipe import Recipe
from ecgclip_core.settings import Settings
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.training.settings import Training

# What a model is given at test time.
CONDITIONS = {"real": "Real ECG", "zeros": "Zeros", "text": "Only text", "other": "Another patient"}


class LanguageModel(Pretrained):
    """Any transformers causal model. None is a tiny one that reads bytes, and starts from scratch."""

    name: ModelName = "HuggingFaceTB/SmolLM2-135M-Instruct"
    rank: PositiveInt = 16  # of LoRA, on every linear layer but the head
    alpha: PositiveInt = 32
    system: str | None = None  # a system message, in place of the chat template's own
    # After the question, the ECG replaces the prompt's last token. All before it is computed once for equal questions.
    ecg_position: Literal["before", "after"] = "before"
    longest_answer: int = Field(default=256, ge=1, le=2048)  # tokens, in training and in answering

    def describe(self) -> str:
        name = self.title() if self.name else "a tiny model from scratch"
        return f"{name}, LoRA of rank {self.rank}, with the ECG {self.ecg_position} the question"


class AnswererSpec(Settings):
    model: LanguageModel
    signal: Signal
    ecg: Connector | None  # None: a model that is trained blind


class Sizes(Settings):
    """At most so many questions of each set. None takes all."""

    train: int | None = Field(default=None, ge=4)
    validation: int | None = Field(default=2000, ge=4)
    test: int | None = Field(default=20_000, ge=4)


class LanguageRecipe(Settings):
    cohort: Source = PtbXl()
    signal: Signal = Signal(rate_hz=250, highpass_hz=None, notch_hz=None, standardise=False)
    ecg: Connector = Patches()
    tower: Recipe | Path = Recipe()  # the ECG-CLIP model that a Tower connector uses: its recipe, or exported weights
    model: LanguageModel = LanguageModel()
    train: Training = Training(epochs=1, batch_size=16, weight_decay=0.01)
    group: PositiveInt = 1  # so many equal questions are one example of a batch, and share their prefix
    questions: Sizes = Sizes()
