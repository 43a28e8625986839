"""Steps that train a language model on questions about ECGs, and have it answer them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ecgclip_core.errors import InputError, require_extra
from ecgclip_core.language.connectors import Picture
from ecgclip_core.language.recipe import AnswererSpec
from ecgclip_core.model.hub import HubModel
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.training.examples import Windows
from orchestrator.engine.step import Batch, Data, Facts, Job, Needs, Stages, Step
from orchestrator.steps.embed import EMBEDDINGS, Embed
from orchestrator.steps.fitting import WEIGHTS, FitStep
from orchestrator.steps.inputs import FILE_COLUMNS, Inputs, ShardsStep, planned_windows, write_shard
from orchestrator.steps.sizes import SMALL_TOWER_BYTES, loading_bytes, pretrained_bytes
from orchestrator.steps.train import Weighted

if TYPE_CHECKING:
    from ecgclip_core.language.task import AnswerTask

ANSWERS = "answers.json"
STANDARDISED_BY = 1024  # ECGs
Rows = Data[list[tuple[str, tuple[int, ...], str]]]  # question, its ECGs, and its answer
TestRows = Data[list[tuple[str, tuple[int, ...], tuple[int, ...]]]]  # question, its ECGs, and other patients'


def _read_pictures(signal: Signal, picture: Picture, records: Batch) -> Iterator[Batch]:
    """Images differ in size, so they are brought to the picture's as they are read, and ECGs are drawn here too."""
    pictures = [
        picture.of_file(image) if image else picture.drawn(planned_windows(signal, *record)[0], signal)
        for *record, image in zip(*(records[name] for name in (*FILE_COLUMNS, "image")), strict=True)
    ]
    ones = np.ones(len(pictures), np.int64)
    yield {"row": np.array(records["row"]), "window": ones - 1, "windows": ones, "inputs": np.stack(pictures)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Pictures(ShardsStep):
    """Its records have the columns file, rate_hz, units, waveform and image. An image that is there is used."""

    signal: Signal
    picture: Picture

    def stages(self, job: Job) -> Stages:
        return Stages(partial(_read_pictures, self.signal, self.picture), dict, partial(write_shard, job.output))

    def reads(self) -> list[str]:
        return [image or file for file, image in self.records.value.select("file", "image")[[0, -1]].iter_rows()]

    def disk_bytes(self) -> int:
        return round(len(self.records.value) * 38_000 * self.picture.px_per_mm**2)


Ecgs = Inputs | Pictures | Embed


def _windows(job: Job, step: Ecgs | None) -> Windows | None:
    if not isinstance(step, Embed):
        return step.windows(job) if step else None
    if job.rehearsal:
        shape = len(step.windows.records.value), step.model.spec.embedding_size
        embeddings = np.random.default_rng(0).standard_normal(shape, np.float32)
    else:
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
    tower: Weighted | None  # goes into the file, so that it can answer about new ECGs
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
            some = np.random.default_rng(0).permutation(ecgs.firsts)[:STANDARDISED_BY]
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
        from ecgclip_core.model.weights import WeightsFile

        if not self.tower:
            return answerer_bytes(task.answerer, None, self.synthetic)
        with job.results[self.tower].files.on_disk(WEIGHTS) as path:
            return answerer_bytes(task.answerer, WeightsFile(path, self.tower.spec), self.synthetic)

    def check(self) -> None:
        require_extra("peft", "language")
        if len(self.train.value) < self.group * self.training.workers:
            raise InputError(f'"{self.label}" has too few training questions for a group on each worker. Lower group.')
        self.spec.model.folder()

    def loads(self) -> list[HubModel | Path]:
        return self.spec.model.loads()

    def trained_bytes(self) -> int:
        """LoRA of rank 16 has about 4% of a small model's weights, which are stored in 16 bits. The connector is a guess."""
        return pretrained_bytes(self.loads()) * self.spec.model.rank // 200 + 4 * SMALL_TOWER_BYTES

    def pace(self) -> tuple[Any, float]:
        lengths = [len(answer) + 20 for *_, answer in self.train.value]
        longest = max(lengths, default=0).bit_length()  # memory grows with the answers
        groups = -(-len(lengths) // self.group)
        return self.pace_of((self.spec, self.group, longest), groups, sum(lengths) / max(groups, 1))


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
            released = ReleasedAnswerer(path, job.device, self.model.spec)
        stored = None
        if ecgs := _windows(job, self.ecgs):
            real = ecgs.take(ecgs.firsts)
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

    def loads(self) -> list[HubModel | Path]:
        return self.model.loads()

    def memory_bytes(self) -> int:
        return loading_bytes(self.loads())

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
