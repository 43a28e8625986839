"""The classifier of sheets: its training, its scores and its evidence on single ECGs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import save

from ecgclip_core.explain.evidence import Evidence
from ecgclip_core.explain.recipe import ClassifierSpec
from ecgclip_core.model.hub import HubModel
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.paper import size_px
from orchestrator.engine.folder import Folder
from orchestrator.engine.step import Batch, Data, DatasetStep, Facts, Job, Needs, Stages, Step
from orchestrator.engine.store import Result
from orchestrator.steps.fitting import WEIGHTS, FitStep
from orchestrator.steps.inputs import Inputs, read_windows, stored_windows
from orchestrator.steps.score import SCORES
from orchestrator.steps.sizes import building, encoder_bytes, try_building, worker_bytes

if TYPE_CHECKING:
    from polars import DataFrame

    from ecgclip_core.explain.classifier import Classifier, LabelTask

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
            Labelled(self.train.windows(job), *self.train_labels.value),
            Labelled(self.validation.windows(job), *self.validation_labels.value),
        )

    def weights(self, job: Job, task: LabelTask) -> bytes:
        return task.classifier.saved()

    def check(self) -> None:
        from ecgclip_core.explain.classifier import Classifier

        try_building(self.spec, self.label, lambda: Classifier(self.spec, pretrained=True))

    def loads(self) -> list[HubModel]:
        return self.spec.encoder.hub_models()

    def trained_bytes(self) -> int:
        return encoder_bytes(self.spec)

    def pace(self) -> tuple[Any, float]:
        return self.pace_of(self.spec, len(self.train_labels.value[0]))


def _classifier(trained: Result, spec: ClassifierSpec, device: str) -> Classifier:
    from ecgclip_core.explain.classifier import load_classifier

    with trained.files.on_disk(WEIGHTS) as path:
        return load_classifier(path, spec).to(device)


@dataclass(frozen=True, eq=False, kw_only=True)
class Classify(Step):
    kind = "score"
    model: TrainClassifier
    sheets: Inputs

    def run(self, job: Job) -> Facts:
        from ecgclip_core.explain.classifier import SHEETS_PER_PASS

        model, windows = (
            _classifier(job.results[self.model], self.model.spec, job.device),
            stored_windows(job.results[self.sheets]),
        )
        probabilities = model.probabilities(model.logits(windows.batches(windows.firsts, SHEETS_PER_PASS)))
        arrays = {"superclass/probabilities": probabilities, "superclass/threshold": model.calibration[2].cpu().numpy()}
        job.output.write(SCORES, save(arrays))
        return {}

    def needs(self) -> Needs:
        return Needs(gpus=self.model.needs().gpus)

    def pace(self) -> tuple[Any, float]:
        return repr((self.model.spec, self.needs())), len(self.sheets.records.value)


def _first_windows(signal: Signal, records: Batch) -> Iterator[Batch]:
    for batch in read_windows(signal, records):
        yield {name: batch[name][batch["window"] == 0] for name in ("row", "signal_mv")}


def _gathered(trained: Result, spec: ClassifierSpec, batch: Batch) -> Batch:
    from ecgclip_core.explain.gradcam import evidence_of

    model = _classifier(trained, spec, "cpu")
    found = [evidence_of(model, window_mv).model_dump_json() for window_mv in batch["signal_mv"]]
    return {"row": batch["row"], "evidence": np.array(found, object)}


def _write_evidence(folder: Folder, batch: Batch) -> None:
    for row, evidence in zip(batch["row"], batch["evidence"], strict=True):
        folder.write(f"{row:05}.json", evidence.encode())


@dataclass(frozen=True, eq=False, kw_only=True)
class GatherEvidence(DatasetStep):
    """Sheet, overlays and probabilities of each ECG. It is given files, and neither labels nor reports."""

    kind = "evidence"
    rows_per_block = 16
    model: TrainClassifier
    records: Data[DataFrame]

    def rows(self) -> DataFrame:
        return self.records.value

    def stages(self, job: Job) -> Stages:
        return Stages(
            partial(_first_windows, self.model.spec.signal),
            partial(_gathered, job.results[self.model], self.model.spec),
            partial(_write_evidence, job.output),
        )

    def check(self) -> None:
        from ecgclip_core.explain.classifier import Classifier
        from ecgclip_core.explain.gradcam import heat_maps

        blank = np.zeros(size_px(self.model.spec.input.px_per_mm), np.uint8)
        with building(self.label):
            model = Classifier(self.model.spec, pretrained=False)
        heat_maps(model, blank, [0])

    def memory_bytes(self) -> int:
        return worker_bytes(self.model.trained_bytes())

    def disk_bytes(self) -> int:
        return 400_000 * len(self.records.value)


def evidence_in(result: Result) -> list[Evidence]:
    return [Evidence.model_validate_json(result.files.read(f"{at:05}.json")) for at in range(result.facts["records"])]
