"""Steps that train a language model on questions about ECGs, and have it answer them."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import save

from ecgclip_core.errors import InputError, require_extra
from ecgclip_core.language.connectors import Picture
from ecgclip_core.language.recipe import AnswererSpec
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.training.examples import Windows
from orchestrator.engine.step import Data, Facts, Job, Needs, ShardedStep, Step
from orchestrator.steps.embed import EMBEDDINGS, Embed
from orchestrator.steps.fitting import WEIGHTS, FitStep
from orchestrator.steps.inputs import RECORDS_PER_SHARD, Inputs, planned_windows, stored_windows

if TYPE_CHECKING:
    from polars import DataFrame

    from ecgclip_core.language.task import AnswerTask

ANSWERS = "answers.json"
STANDARDISED_BY = 1024  # ECGs
Rows = Data[list[tuple[str, tuple[int, ...], str]]]  # question, its ECGs, and its answer
TestRows = Data[list[tuple[str, tuple[int, ...], tuple[int, ...]]]]  # question, its ECGs, and other patients'


@dataclass(frozen=True, eq=False, kw_only=True)
class Pictures(ShardedStep):
    kind = "inputs"
    records: Data[DataFrame]  # file, rate_hz, units, waveform, image. An image that is there is used
    signal: Signal
    picture: Picture

    def parts(self) -> int:
        return -(-len(self.records.value) // RECORDS_PER_SHARD)

    def run_part(self, job: Job, part: int) -> None:
        from PIL import Image, ImageOps

        pictures = []
        for *record, image in self.records.value.slice(part * RECORDS_PER_SHARD, RECORDS_PER_SHARD).iter_rows():
            if image is None:
                pictures.append(self.picture.drawn(planned_windows(self.signal, *record)[0], self.signal))
                continue
            try:
                with Image.open(image) as opened:
                    upright = ImageOps.exif_transpose(opened).convert("RGBA")
            except OSError:
                raise InputError(f"{image} is not an image, or is cut short.") from None
            pictures.append(
                self.picture.of_image(Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright))
            )
        job.output.write(
            f"{part:05}.safetensors", save({"inputs": np.stack(pictures), "windows": np.ones(len(pictures), np.int64)})
        )

    def run(self, job: Job) -> Facts:
        return {"records": len(self.records.value)}

    def reads(self) -> list[str]:
        return [image or file for file, image in self.records.value.select("file", "image")[[0, -1]].iter_rows()]

    def disk_bytes(self) -> int:
        return round(len(self.records.value) * 38_000 * self.picture.px_per_mm**2)


Ecgs = Inputs | Pictures | Embed


def _windows(job: Job, step: Ecgs | None) -> Windows | None:
    if not isinstance(step, Embed):
        return stored_windows(job.results[step]) if step else None
    embeddings = job.results[step].arrays(EMBEDDINGS)["embeddings"]
    return Windows([embeddings], np.arange(len(embeddings)))


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainAnswerer(FitStep):
    spec: AnswererSpec
    group: int
    train: Rows
    validation: Rows
    train_ecgs: Ecgs | None
    validation_ecgs: Ecgs | None
    tower: Step | None  # goes into the file, so that it can answer about new ECGs
    synthetic: bool

    def task(self, job: Job) -> AnswerTask:
        import torch

        from ecgclip_core.language.answerer import Answerer, Asked
        from ecgclip_core.language.task import AnswerTask, Examples

        def examples(rows: Rows, ecgs: Windows | None) -> Examples:
            asked = [Asked(text, tuple(own) if ecgs else ()) for text, own, _ in rows.value]
            return Examples(asked, [answer for *_, answer in rows.value], ecgs)

        ecgs, patches = _windows(job, self.train_ecgs), None
        if ecgs and self.spec.ecg:
            some = np.random.default_rng(0).permutation(ecgs.firsts())[:STANDARDISED_BY]
            patches = self.spec.ecg.patches(torch.from_numpy(ecgs.take(some)))
        stride = -(-len(self.train.value) // (4 * STANDARDISED_BY))
        validation = examples(self.validation, _windows(job, self.validation_ecgs))
        return AnswerTask(
            Answerer(self.spec, patches, [text for text, *_ in self.train.value[::stride]]),
            examples(self.train, ecgs),
            validation,
            self.group,
            self.training.seed,
        )

    def weights(self, job: Job, task: AnswerTask) -> bytes:
        from ecgclip_core.language.release import answerer_bytes

        with job.results[self.tower].files.on_disk(WEIGHTS) if self.tower else contextlib.nullcontext() as tower:
            return answerer_bytes(task.answerer, tower, self.synthetic)

    def check(self) -> None:
        require_extra("peft", "language")
        if len(self.train.value) < self.group * self.training.workers:
            raise InputError(f'"{self.label}" has too few training questions for a group on each worker. Lower group.')
        self.spec.model.folder()

    def reads(self) -> list[str]:
        return [str(self.spec.model.name)] if isinstance(self.spec.model.name, Path) else []

    def pace(self) -> tuple[Any, float]:
        return repr((self.spec, self.needs())), self.training.epochs * sum(len(row[2]) + 20 for row in self.train.value)


@dataclass(frozen=True, eq=False, kw_only=True)
class AnswerQuestions(Step):
    """It is not given the true answers."""

    kind = "answer"
    model: TrainAnswerer
    questions: TestRows
    ecgs: Ecgs | None
    conditions: tuple[str, ...]

    def run(self, job: Job) -> Facts:
        import torch

        from ecgclip_core.language.answerer import Asked
        from ecgclip_core.language.generation import answers_of
        from ecgclip_core.language.release import ReleasedAnswerer

        with job.results[self.model].files.on_disk(WEIGHTS) as path:
            released = ReleasedAnswerer(path, job.device)
        stored = None
        if ecgs := _windows(job, self.ecgs):
            real = ecgs.take(ecgs.firsts())
            stored = torch.from_numpy(np.concatenate([real, np.zeros_like(real[:1])]))
        zeros = len(stored) - 1 if stored is not None else 0
        asked = [
            Asked(
                text, {"real": tuple(own), "zeros": (zeros,) * len(own), "text": (), "other": tuple(others)}[condition]
            )
            for condition in self.conditions
            for text, own, others in self.questions.value
        ]
        answers = iter(answers_of(released.model, asked, stored, lambda share: job.report(share, {})))
        job.output.write_json(
            ANSWERS, {name: [next(answers) for _ in self.questions.value] for name in self.conditions}
        )
        return {}

    def needs(self) -> Needs:
        return Needs(cpus=self.model.training.threads, gpus=self.model.needs().gpus)

    def pace(self) -> tuple[Any, float]:
        return repr((self.model.spec, self.conditions, self.needs())), len(self.questions.value)


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenAnswers(Step):
    kind = "answers"
    answers: Data[dict[str, list[str]]]

    def run(self, job: Job) -> Facts:
        job.output.write_json(ANSWERS, self.answers.value)
        return {}
