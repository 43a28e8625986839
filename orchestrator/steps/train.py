"""Steps whose result is a model's weights."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecgclip_core.errors import InputError
from ecgclip_core.model.header import spec_of
from ecgclip_core.model.hub import HubModel
from ecgclip_core.model.loss import Loss
from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.settings import flat, plain
from orchestrator.engine.step import Data, Facts, Job, Step
from orchestrator.steps.fitting import WEIGHTS, FitStep
from orchestrator.steps.inputs import Inputs
from orchestrator.steps.sizes import encoder_bytes, loading_bytes, pretrained_bytes, try_building
from orchestrator.steps.texts import MakeCaptions, TextFeatures, feature_table, random_feature_table

if TYPE_CHECKING:
    from ecgclip_core.model.clip import Clip
    from ecgclip_core.model.text_tower import FeatureTable, TextTower
    from ecgclip_core.training.contrastive import ContrastiveTask

TEXT_HEAD_BYTES = 2_000_000  # on a frozen tower. A tiny tower from scratch is smaller


@dataclass(frozen=True, eq=False, kw_only=True)
class Train(FitStep):
    spec: ModelSpec
    loss: Loss
    train: Inputs
    validation: Inputs
    captions: MakeCaptions
    features: tuple[TextFeatures, ...]  # of a frozen text tower
    init_from: Path | None
    selection: Data[dict[str, Any]] | None  # the arguments of LabelledValidation

    def task(self, job: Job) -> ContrastiveTask:
        from ecgclip_core.training.contrastive import ContrastiveTask, LabelledValidation, Pairs

        captions = (
            self.captions.made() if job.rehearsal else job.results[self.captions].files.read_json("captions.json")
        )
        return ContrastiveTask(
            self._new_model(job, captions),
            self.loss,
            Pairs(self.train.windows(job), captions["train"]),
            Pairs(self.validation.windows(job), captions["validation"]),
            LabelledValidation(**self.selection.value) if self.selection else None,
        )

    def weights(self, job: Job, task: ContrastiveTask) -> bytes:
        from ecgclip_core.model.weights import weights_bytes

        return weights_bytes(task.clip)

    def _new_model(self, job: Job, captions: dict[str, list[str]]) -> Clip:
        from ecgclip_core.model.clip import Clip
        from ecgclip_core.model.text_tower import new_text_tower
        from ecgclip_core.model.weights import WeightsFile

        if self.init_from:
            weights = WeightsFile(self.init_from, self.spec)
            clip = weights.model()
            clip.text_tower = weights.text_tower()
            return clip
        text: FeatureTable | TextTower
        if not self.features:
            text = new_text_tower(self.spec.text)
        elif job.rehearsal:
            text = random_feature_table(captions["train"])
        else:
            text = feature_table(job.results[step] for step in self.features)
        clip = Clip(self.spec, text.width, pretrained=True, temperature=self.loss.temperature)
        clip.text_tower = text
        return clip

    def check(self) -> None:
        if self.init_from:
            ours, theirs = flat(plain(self.spec)), flat(plain(spec_of(self.init_from)))
            if differing := sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name)):
                raise InputError(
                    f'"{self.label}" cannot start from {self.init_from.name}: they differ in {", ".join(differing[:5])}. '
                    "Take the recipe from the weights with --init-from FILE, or recipe.starting_from(FILE) in a study."
                )
            return
        from ecgclip_core.model.clip import Clip

        self.spec.text.folder()
        try_building(self.spec, self.label, lambda: Clip(self.spec, 8, pretrained=True))

    def reads(self) -> list[str]:
        return [str(self.init_from)] if self.init_from else []

    def loads(self) -> list[HubModel | Path]:
        if self.init_from:
            return []
        return [*self.spec.encoder.hub_models(), *([] if self.features else self.spec.text.loads())]

    def trained_bytes(self) -> int:
        if self.init_from:
            return self.init_from.stat().st_size
        text_bytes = pretrained_bytes([] if self.features else self.spec.text.loads())
        return encoder_bytes(self.spec) + (text_bytes or TEXT_HEAD_BYTES)

    def pace(self) -> tuple[Any, float]:
        spec = self.spec
        model = spec.encoder, spec.text, spec.input, spec.signal, spec.crop_s, type(self.loss).__name__
        return self.pace_of(model, len(self.train.records.value))


@dataclass(frozen=True, eq=False, kw_only=True)
class Untrained(Step):
    """The ECG tower as it is before any training on ECGs."""

    kind = "untrained"
    spec: ModelSpec
    seed: int

    def run(self, job: Job) -> Facts:
        import torch

        from ecgclip_core.model.clip import Clip
        from ecgclip_core.model.weights import weights_bytes

        torch.manual_seed(self.seed)
        job.output.write(WEIGHTS, weights_bytes(Clip(self.spec, 8, pretrained=True)))
        return {}

    def loads(self) -> list[HubModel]:
        return self.spec.encoder.hub_models()

    def memory_bytes(self) -> int:
        return loading_bytes(self.loads())

    def disk_bytes(self) -> int:
        return encoder_bytes(self.spec)


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenWeights(Step):
    kind = "weights"
    file: Path
    spec: ModelSpec  # brings its components' code into the id

    def run(self, job: Job) -> Facts:
        job.output.write(WEIGHTS, self.file.read_bytes())
        return {}

    def reads(self) -> list[str]:
        return [str(self.file)]

    def disk_bytes(self) -> int:
        return self.file.stat().st_size


Weighted = Train | Untrained | GivenWeights
