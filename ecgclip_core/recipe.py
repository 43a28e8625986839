"""Everything that decides one trained model and how it is prompted. The defaults are the published recipe."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import PositiveFloat, PositiveInt

from ecgclip_core.catalogue import MODEL_PACKAGES, register_components
from ecgclip_core.data.slices import Slice
from ecgclip_core.data.source import Source
from ecgclip_core.data.sources.ptb_xl import PtbXl
from ecgclip_core.errors import InputError
from ecgclip_core.model.brought import prompts_of
from ecgclip_core.model.encoder import Encoder
from ecgclip_core.model.encoders.timm_image import TimmImage
from ecgclip_core.model.header import spec_of
from ecgclip_core.model.loss import Loss, MatchingLoss
from ecgclip_core.model.losses.info_nce import InfoNce
from ecgclip_core.model.spec import ModelSpec, Text
from ecgclip_core.settings import Settings, plain
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representation import Representation
from ecgclip_core.signal.representations.scalogram import Scalogram
from ecgclip_core.text.captions import Captions
from ecgclip_core.text.prompts import Prompts
from ecgclip_core.text.statements import LabelCaptions
from ecgclip_core.training.settings import Training

register_components((*MODEL_PACKAGES, "data.sources"))


class RecipeTraining(Training):
    on: Slice = {}  # restricts the training and validation records, as in {"sex": "male"}
    without: dict[str, str] = {}  # class -> a pattern for its mentions. Records with either are not trained on
    init_from: Path | None = None  # exported weights to fine-tune
    keep: Literal["lowest_loss", "best_auroc"] = "lowest_loss"  # which epoch; only the second reads validation labels


class Recipe(Settings):
    cohort: Source = PtbXl()
    signal: Signal = Signal()
    input: Representation = Scalogram()
    encoder: Encoder = TimmImage()
    text: Text = Text()
    embedding_size: PositiveInt = 512
    crop_s: PositiveFloat | None = None
    captions: Captions = Captions()
    loss: Loss = InfoNce()
    train: RecipeTraining = RecipeTraining()
    prompts: Prompts = Prompts()

    def spec(self) -> ModelSpec:
        """Weights that are fine-tuned bring their own towers, so nothing is looked up for them."""
        self.input.check(self.signal)
        if (self.captions.terms or isinstance(self.captions, LabelCaptions)) and not isinstance(
            self.loss, MatchingLoss
        ):
            raise InputError("These captions give each record several texts. Use loss=Sigmoid or loss=MultiPositive.")
        if self.crop_s and self.crop_s > self.signal.window_s:
            raise InputError(f"crop_s ({self.crop_s:g}) must not exceed signal.window_s ({self.signal.window_s:g}).")
        encoder, text = (
            (self.encoder, self.text) if self.train.init_from else (self.encoder.pinned(), self.text.pinned())
        )
        shared = {name: value for name, value in self if name in ModelSpec.model_fields}
        return ModelSpec.model_validate(shared | {"encoder": encoder, "text": text})

    def saved(self) -> str:
        """As JSON, without the cohort, so that it can be tried on any."""
        return json.dumps({name: value for name, value in plain(self).items() if name != "cohort"}, indent=2)

    def with_saved(self, file: str | Path) -> Self:
        """The recipe in a JSON file, as a search saves its winner. What the file leaves out stays as it is here."""
        try:
            values = json.loads(Path(file).expanduser().read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{file} is not a recipe in JSON: {error}") from None
        if not isinstance(values, dict):
            raise InputError(f'{file} must hold settings by name, as in {{"train.epochs": 10}}.')
        return self.changed(values)

    def starting_from(self, weights: str | Path) -> Self:
        """This recipe with the architecture, preprocessing and prompts of exported weights, which it then fine-tunes."""
        file = Path(weights).expanduser().resolve()
        return self.changed(
            {**dict(spec_of(file)), "prompts": prompts_of(file) or self.prompts, "train.init_from": file}
        )
