"""What a cell asks of a model, and the steps that answer it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ecgclip_core.data.cohort import label_matrix
from ecgclip_core.data.slices import Slice, in_slice
from ecgclip_core.data.source import Source
from ecgclip_core.settings import key_of_settings
from orchestrator.engine.step import Data
from orchestrator.records import Reason
from orchestrator.steps.measure import Measure, Truth
from orchestrator.study.cohorts import MAIN_TASK, data_of, records_of
from orchestrator.study.wiring import Scoring, Subject, Wiring

Arm = Sequence[Subject]  # one model, under each seed


class NoAnswerError(Exception):
    def __init__(self, reason: Reason, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class Question:
    task: str = MAIN_TASK
    external: Source | None = None
    slice: Slice = field(default_factory=dict)
    slice_name: str = ""
    probe_share: float | None = None
    strict_norm: bool = False

    def path(self, split: str) -> str:
        """A name for the answer among a model's metrics, such as "test/superclass/zero-shot"."""
        method = f"probe-{self.probe_share * 100:g}" if self.probe_share else "zero-shot"
        parts = (
            self.external.name if self.external else split,
            self.slice_name,
            self.task,
            "strict" * self.strict_norm,
            method,
        )
        return "/".join(filter(None, parts))


@dataclass(frozen=True)
class Answer:
    """One model's measurements for a question, one for each seed."""

    arm: Arm
    question: Question
    steps: tuple[Measure, ...]
    scorings: tuple[Scoring, ...]

    @property
    def truth(self) -> Truth:
        return self.steps[0].truth.value

    def positives(self) -> dict[str, int]:
        return dict(zip(self.truth.classes, self.truth.labels[self.truth.include].sum(0).tolist(), strict=True))

    def usable(self) -> set[str]:
        records = self.truth.include.sum()
        return {name for name, count in self.positives().items() if 0 < count < records}

    def supervision(self) -> str:
        subject = self.arm[0]
        return "label-supervised, linear probe" if self.question.probe_share else subject.supervision


def answer(wiring: Wiring, arm: Arm, question: Question, beside: Arm | None = None) -> Answer:
    """With `beside`, only the records that both models could use are scored, so that the two can be paired."""
    if question.external and wiring.cohorts.options.validation_only:
        raise NoAnswerError("not run", "External cohorts are test data, which --validation-only leaves unread.")
    if question.probe_share and arm[0].origin == "scores":
        raise NoAnswerError("not applicable", "A file of scores has no embeddings to probe.")
    scorings = tuple(wiring.scoring(subject, question.external, question.probe_share) for subject in arm)
    other = wiring.scoring(beside[0], question.external, question.probe_share) if beside else scorings[0]
    if other.cohort.name != scorings[0].cohort.name:
        raise NoAnswerError("not applicable", "The two models are tested on different cohorts.")
    asked = key_of_settings((question.task, question.slice, question.strict_norm))
    key = "truth", scorings[0].cohort, other.cohort, scorings[0].classes.get(question.task), asked
    truth = wiring.once(key, lambda: _truth(scorings[0], other, question))

    def measure(subject: Subject, scoring: Scoring) -> Measure:
        label, resamples = f"{subject.name}, {question.path(scoring.split)}", wiring.cohorts.options.resamples
        return wiring.once(
            ("measure", scoring.step, question.task, truth),
            lambda: Measure(label=label, scores=scoring.step, task=question.task, truth=truth, resamples=resamples),
        )

    return Answer(arm, question, tuple(map(measure, arm, scorings)), scorings)


def _truth(scoring: Scoring, other: Scoring, question: Question) -> Data[Truth]:
    cohort, task = scoring.cohort, question.task
    if not cohort.tasks.get(task) or (question.strict_norm and "strict" not in cohort.tasks):
        raise NoAnswerError("not assessed", f"{cohort.title} has no such labels.")
    if task not in scoring.classes:
        raise NoAnswerError("not applicable", f"There are no scores for the task {task}.")
    records = records_of(cohort, scoring.split)
    shared = records["record"].is_in(records_of(other.cohort, other.split)["record"].implode())
    rows = np.flatnonzero((records["scored"] & shared).to_numpy())
    records, classes = records[rows], cohort.tasks[task]
    labels = label_matrix(records, task, classes).copy()
    if question.strict_norm and "NORM" in classes:
        labels[:, classes.index("NORM")] = label_matrix(records, "strict", ("NORM",))[:, 0]
    include = in_slice(records, question.slice)
    if include.sum() < 2:
        raise NoAnswerError("too few cases", f"{include.sum()} records of {cohort.title} are in this slice.")
    columns = np.array([scoring.classes[task].index(name) for name in classes])
    return data_of(Truth(rows, columns, classes, labels, records["patient"].to_numpy(), include))
