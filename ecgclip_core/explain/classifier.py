"""A multi-label classifier of sheets, its training task and its file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ecgclip_core.evaluation.calibration import calibrated, fit_calibration
from ecgclip_core.evaluation.metrics import macro_auroc
from ecgclip_core.explain.recipe import ClassifierSpec
from ecgclip_core.model.header import weights_header
from ecgclip_core.model.transfer import sent
from ecgclip_core.model.weights import file_bytes
from ecgclip_core.settings import plain
from ecgclip_core.signal.paper import size_px
from ecgclip_core.training.accumulation import in_parts
from ecgclip_core.training.examples import Windows
from ecgclip_core.training.feeding import Feed
from ecgclip_core.training.workers import from_every_worker, own_share

SHEETS_PER_PASS = 16


class Classifier(nn.Module):
    calibration: Tensor  # [3, classes]: slope, intercept and threshold, from the validation split

    def __init__(self, spec: ClassifierSpec, *, pretrained: bool, synthetic: bool = False) -> None:
        super().__init__()
        self.spec, self.synthetic = spec, synthetic
        blank = spec.input.decode(torch.zeros(1, *size_px(spec.input.px_per_mm), dtype=torch.uint8))
        self.tower = spec.encoder.build(tuple(blank.shape[1:]), pretrained)
        with torch.no_grad():
            self.head = nn.Linear(self.tower.eval()(blank).shape[1], len(spec.classes))
        self.register_buffer("calibration", torch.zeros(3, len(spec.classes), dtype=torch.float64))
        self.train()

    def images(self, stored: Tensor) -> Tensor:
        return self.spec.input.decode(sent(stored, self.calibration.device))

    def forward(self, batch: tuple[Tensor, Tensor], parts: int = 1) -> Tensor:
        stored, labels = batch
        logits = in_parts(self, lambda part: self.head(self.tower(self.images(stored[part]))), len(stored), parts)
        return nn.functional.binary_cross_entropy_with_logits(logits.float(), labels.float())

    @torch.no_grad()
    def logits(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        self.eval()
        parts = [self.head(self.tower(self.images(torch.from_numpy(batch)))).cpu().numpy() for batch in batches]
        return np.concatenate([np.zeros((0, len(self.spec.classes)), np.float32), *parts])

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return calibrated(logits, *self.calibration[:2].cpu().numpy())

    def saved(self) -> bytes:
        return file_bytes(
            self.state_dict(), {"kind": "classifier", "spec": plain(self.spec), "synthetic": self.synthetic}
        )


def load_classifier(path: str | Path, spec: ClassifierSpec | None = None) -> Classifier:
    header = weights_header(path, "classifier")
    model = Classifier(spec or ClassifierSpec(**header["spec"]), pretrained=False, synthetic=header["synthetic"])
    model.load_state_dict(load_file(path))
    return model.eval()


@dataclass(frozen=True)
class Labelled:
    """A record is classified by its first sheet, which is the one that its report is written from."""

    windows: Windows
    records: np.ndarray  # [N] rows of the cohort
    labels: np.ndarray  # [N, classes]

    def sheets(self) -> np.ndarray:
        return self.windows.firsts[self.records]


class LabelTask:
    def __init__(self, classifier: Classifier, train: Labelled, validation: Labelled) -> None:
        self.classifier, self.train, self.validation = classifier, train, validation
        self.model: nn.Module = classifier
        self.sheets, self.size, self.feed = train.sheets(), len(train.records), Feed(train.windows)

    def batch(self, indices: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
        own = own_share(indices)
        return self.feed.take(self.sheets[own], device), sent(self.train.labels[own], device)

    def validate(self) -> dict[str, float]:
        """Also fits the calibration, so that the best epoch's weights carry their own."""
        mine, labels = own_share(self.validation.sheets()), self.validation.labels
        logits = self.classifier.logits(self.validation.windows.batches(mine, SHEETS_PER_PASS))
        logits = np.concatenate(from_every_worker(logits))
        if not np.isfinite(logits).all():
            return {"score": float("nan")}
        fitted, auroc = fit_calibration(logits, labels), macro_auroc(logits, labels)
        self.classifier.calibration.copy_(torch.tensor(np.stack([fitted.slope, fitted.intercept, fitted.threshold])))
        loss = float(np.mean(np.logaddexp(0, logits) - labels * logits))
        return {"score": auroc, "validation_auroc": auroc, "validation_loss": loss}
