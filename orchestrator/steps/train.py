"""Steps whose result is a model's weights."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecgclip_core.errors import InputError
from ecgclip_core.model.header import spec_of
from ecgclip_core.model.loss import Loss
from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.settings import flat, plain
from orchestrator.engine.step import Data, Facts, Job, Step
from orchestrator.steps.fitting import WEIGHTS, FitStep, building
from orchestrator.steps.inputs import Inputs, stored_windows
from orchestrator.steps.texts import MakeCaptions, TextFeatures, feature_table

if TYPE_CHECKING:
    from ecgclip_core.model.clip import Clip
    from ecgclip_core.training.contrastive import ContrastiveTask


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

        captions = job.results[self.captions].files.read_json("captions.json")
        return ContrastiveTask(
            self._new_model(job),
            self.loss,
            Pairs(stored_windows(job.results[self.train]), captions["train"]),
            Pairs(stored_windows(job.results[self.validation]), captions["validation"]),
            LabelledValidation(**self.selection.value) if self.selection else None,
        )

    def weights(self, job: Job, task: ContrastiveTask) -> bytes:
        from ecgclip_core.model.weights import weights_bytes

        return weights_bytes(task.clip)

    def _new_model(self, job: Job) -> Clip:
        from ecgclip_core.model.clip import Clip
        from ecgclip_core.model.text_tower import new_text_tower
        from ecgclip_core.model.weights import WeightsFile

        if self.init_from:
            weights = WeightsFile(self.init_from)
            clip = weights.model()
            clip.text_tower = weights.text_tower()
            return clip
        text = (
            feature_table(job.results[step] for step in self.features)
            if self.features
            else new_text_tower(self.spec.text)
        )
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
        self.spec.text.folder()
        check_ecg_tower(self.spec, self.label)

    def reads(self) -> list[str]:
        return [str(path) for path in (self.init_from, self.spec.text.name) if isinstance(path, Path)]

    def disk_bytes(self) -> int:
        """Roughly, without building the model: a base-size text tower and any pretrained image tower."""
        tuned_text = self.spec.text.name is not None and not self.spec.text.frozen
        return 440_000_000 * tuned_text + (
            200_000_000 if getattr(self.spec.encoder, "pretrained", False) else 5_000_000
        )

    def pace(self) -> tuple[Any, float]:
        model = self.spec.encoder, self.spec.text, type(self.spec.input).__name__, self.spec.signal.rate_hz
        return repr((model, self.needs(), self.training.precision)), self.training.epochs * len(
            self.train.records.value
        )


_checked: set[str] = set()


def check_ecg_tower(spec: ModelSpec, label: str) -> None:
    """Builds it once, which also downloads its weights."""
    from ecgclip_core.model.clip import Clip

    key = repr((spec.signal, spec.input, spec.encoder))
    if key not in _checked:
        with building(label):
            Clip(spec, 8, pretrained=True)
        _checked.add(key)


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
