"""Steps whose result is a probability for each record and class, with thresholds from the validation split."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors.numpy import save

from ecgclip_core.evaluation.calibration import calibrated, fit_calibration
from ecgclip_core.evaluation.probe import linear_probe
from ecgclip_core.text.prompts import PromptSet
from orchestrator.engine.step import Data, Facts, Job, Step
from orchestrator.steps.embed import EMBEDDINGS, Embed
from orchestrator.steps.fitting import WEIGHTS
from orchestrator.steps.sizes import worker_bytes
from orchestrator.steps.texts import TextFeatures, feature_table
from orchestrator.steps.train import Weighted

SCORES = "scores.safetensors"
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Labels:
    scored: np.ndarray  # [records]
    patients: np.ndarray  # [scored records]
    of_task: Arrays  # [scored records, classes]


def _calibrated(validation: np.ndarray, labels: np.ndarray, target: np.ndarray) -> Arrays:
    fitted = fit_calibration(validation, labels)
    return vars(fitted) | {"probabilities": calibrated(target, fitted.slope, fitted.intercept)}


def _write(job: Job, of_task: dict[str, Arrays]) -> None:
    arrays = {
        f"{task}/{name}": np.ascontiguousarray(array) for task, part in of_task.items() for name, array in part.items()
    }
    job.output.write(SCORES, save(arrays))


def _features(job: Job, source: Embed | Data[np.ndarray]) -> np.ndarray:
    return source.value if isinstance(source, Data) else job.results[source].arrays(EMBEDDINGS)["embeddings"]


@dataclass(frozen=True, eq=False, kw_only=True)
class ZeroShot(Step):
    kind = "score"
    model: Weighted
    features: tuple[TextFeatures, ...]  # of the prompts, where the text tower is frozen
    prompts: Data[dict[str, PromptSet]]
    relative: bool
    extra: Data[PromptSet]  # superclasses that only the target cohort has. They follow the others, uncalibrated
    validation: Embed
    labels: Data[Labels]
    target: Embed

    def run(self, job: Job) -> Facts:
        from ecgclip_core.model.reference import reference_embedding
        from ecgclip_core.model.weights import WeightsFile
        from ecgclip_core.model.zero_shot import prompt_bank

        with job.results[self.model].files.on_disk(WEIGHTS) as path:
            weights = WeightsFile(path, self.model.spec)
            model = weights.model()
            model.text_tower = (
                feature_table(job.results[step] for step in self.features) if self.features else weights.text_tower()
            )
        labels = self.labels.value
        validation, target = _features(job, self.validation)[labels.scored], _features(job, self.target)
        of_task = {}
        for task, prompts in self.prompts.value.items():
            bank = prompt_bank(model, prompts, self.relative)
            of_task[task] = arrays = _calibrated(bank.scores(validation), labels.of_task[task], bank.scores(target)) | {
                "directions": bank.directions,
                "owners": bank.owners,
            }
            if task == "superclass" and self.extra.value:
                scores = bank.scores_of(prompt_bank(model, self.extra.value), target)
                halves = np.full(scores.shape[1], 0.5)
                arrays["probabilities"] = np.hstack(
                    [arrays["probabilities"], calibrated(scores, 2 * halves, 0 * halves)]
                )
                arrays["threshold"] = np.concatenate([arrays["threshold"], halves])
        _write(job, of_task)
        return {"reference": reference_embedding(model)} if job.has_user_code else {}

    def memory_bytes(self) -> int:
        return worker_bytes(self.model.disk_bytes())


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearProbe(Step):
    kind = "probe"
    train: Embed | Data[np.ndarray]
    train_labels: Data[Labels]
    validation: Embed | Data[np.ndarray]
    labels: Data[Labels]
    target: Embed | Data[np.ndarray]
    share: float
    seed: int

    def run(self, job: Job) -> Facts:
        known, held = self.train_labels.value, self.labels.value
        train, validation = _features(job, self.train)[known.scored], _features(job, self.validation)[held.scored]
        of_task, penalties = {}, {}
        for task, labels in held.of_task.items():
            probe = linear_probe(
                train, known.of_task[task], validation, labels, share=self.share, groups=known.patients, seed=self.seed
            )
            of_task[task] = _calibrated(probe.scores(validation), labels, probe.scores(_features(job, self.target)))
            penalties[task] = probe.penalty
        _write(job, of_task)
        return {"penalties": penalties}

    def pace(self) -> tuple[Any, float]:
        return (self.share, isinstance(self.train, Data)), len(self.train_labels.value.patients)


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenScores(Step):
    """Scores from elsewhere. Without any for the validation split, they are taken as they are, at a threshold of 0.5."""

    kind = "scores"
    target: Data[Arrays]
    validation: Data[Arrays] | None
    labels: Data[Labels] | None

    def run(self, job: Job) -> Facts:
        of_task = {}
        for task, scores in self.target.value.items():
            if self.validation and self.labels:
                of_task[task] = _calibrated(self.validation.value[task], self.labels.value.of_task[task], scores)
            else:
                of_task[task] = {"probabilities": scores, "threshold": np.full(scores.shape[1], 0.5)}
        _write(job, of_task)
        return {}
