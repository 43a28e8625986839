"""The classifier of sheets: its training, its scores and its evidence on single ECGs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import save

from ecgclip_core.explain.evidence import Evidence
from ecgclip_core.explain.recipe import ClassifierSpec
from ecgclip_core.signal.paper import size_px
from orchestrator.engine.step import Data, Facts, Job, Needs, ShardedStep, Step
from orchestrator.engine.store import Result
from orchestrator.steps.fitting import WEIGHTS, FitStep, building
from orchestrator.steps.inputs import Inputs, planned_windows, stored_windows
from orchestrator.steps.score import SCORES

if TYPE_CHECKING:
    from polars import DataFrame

    from ecgclip_core.explain.classifier import Classifier, LabelTask

ECGS_PER_PART = 16
RowsAndLabels = Data[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainClassifier(FitStep):
    spec: ClassifierSpec
    train: Inputs
    train_labels: RowsAndLabels
    validation: Inputs
    validation_labels: RowsAndLabels
    synthetic: bool

    def task(self, job: Job) -> LabelTask:
        from ecgclip_core.explain.classifier import Classifier, Labelled, LabelTask

        return LabelTask(
            Classifier(self.spec, pretrained=True, synthetic=self.synthetic),
            Labelled(stored_windows(job.results[self.train]), *self.train_labels.value),
            Labelled(stored_windows(job.results[self.validation]), *self.validation_labels.value),
        )

    def weights(self, job: Job, task: LabelTask) -> bytes:
        return task.classifier.saved()

    def check(self) -> None:
        built(self.spec, self.label, pretrained=True)

    def pace(self) -> tuple[Any, float]:
        return repr((self.spec, self.needs())), self.training.epochs * len(self.train_labels.value[0])


def built(spec: ClassifierSpec, label: str, *, pretrained: bool) -> Classifier:
    from ecgclip_core.explain.classifier import Classifier

    with building(label):
        return Classifier(spec, pretrained=pretrained)


def _classifier(job: Job, model: TrainClassifier) -> Classifier:
    from ecgclip_core.explain.classifier import load_classifier

    with job.results[model].files.on_disk(WEIGHTS) as path:
        return load_classifier(path).to(job.device)


@dataclass(frozen=True, eq=False, kw_only=True)
class Classify(Step):
    kind = "score"
    model: TrainClassifier
    sheets: Inputs

    def run(self, job: Job) -> Facts:
        from ecgclip_core.explain.classifier import SHEETS_PER_PASS

        model, windows = _classifier(job, self.model), stored_windows(job.results[self.sheets])
        probabilities = model.probabilities(model.logits(windows.batches(windows.firsts(), SHEETS_PER_PASS)))
        arrays = {"superclass/probabilities": probabilities, "superclass/threshold": model.calibration[2].cpu().numpy()}
        job.output.write(SCORES, save(arrays))
        return {}

    def needs(self) -> Needs:
        return Needs(gpus=self.model.needs().gpus)

    def pace(self) -> tuple[Any, float]:
        return repr((self.model.spec, self.needs())), len(self.sheets.records.value)


@dataclass(frozen=True, eq=False, kw_only=True)
class GatherEvidence(ShardedStep):
    """Sheet, overlays and probabilities of each ECG. It is given files, and neither labels nor reports."""

    kind = "evidence"
    model: TrainClassifier
    records: Data[DataFrame]

    def parts(self) -> int:
        return -(-len(self.records.value) // ECGS_PER_PART)

    def run_part(self, job: Job, part: int) -> None:
        from ecgclip_core.explain.gradcam import evidence_of

        model, start = _classifier(job, self.model), part * ECGS_PER_PART
        for index, record in enumerate(self.records.value.slice(start, ECGS_PER_PART).iter_rows(), start):
            evidence = evidence_of(model, planned_windows(model.spec.signal, *record)[0])
            job.output.write(f"{index:05}.json", evidence.model_dump_json().encode())

    def run(self, job: Job) -> Facts:
        return {"records": len(self.records.value)}

    def check(self) -> None:
        from ecgclip_core.explain.gradcam import heat_maps

        blank = np.zeros(size_px(self.model.spec.input.px_per_mm), np.uint8)
        heat_maps(built(self.model.spec, self.label, pretrained=False), blank, [0])

    def disk_bytes(self) -> int:
        return 400_000 * len(self.records.value)


def evidence_in(result: Result) -> list[Evidence]:
    return [Evidence.model_validate_json(result.files.read(f"{at:05}.json")) for at in range(result.facts["records"])]
