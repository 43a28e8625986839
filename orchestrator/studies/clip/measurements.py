"""What a cell asks of a model, the steps that measure it, and how the cell is read from their results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ecgclip_core.data.cohort import MAIN_TASK, label_matrix
from ecgclip_core.data.slices import Slice, in_slice
from ecgclip_core.data.source import Source
from ecgclip_core.evaluation.bootstrap import Drawn
from ecgclip_core.evaluation.estimates import RARE_BELOW, difference, estimate
from ecgclip_core.evaluation.metric import Metric
from ecgclip_core.evaluation.metrics import TALLIED
from ecgclip_core.evaluation.truth import Truth
from ecgclip_core.model.supervision import Supervision
from ecgclip_core.settings import key_of_settings
from orchestrator.engine.step import Data
from orchestrator.experiment.cohorts import data_of, records_of
from orchestrator.experiment.spec import NoValueError, Value
from orchestrator.steps.measure import MEASURED, Measure, measured_in
from orchestrator.studies.clip.graph import ClipGraph, Scoring
from orchestrator.studies.clip.variants import Seeds, Variant

UNCALIBRATED = "ece_uncalibrated"


@dataclass(frozen=True)
class Evaluation:
    task: str = MAIN_TASK
    external: Source | None = None
    slice: Slice = field(default_factory=dict)
    slice_name: str = ""
    probe_share: float | None = None
    strict_norm: bool = False

    def method(self) -> str:
        return f"probe-{self.probe_share * 100:g}" if self.probe_share else "zero-shot"

    def path(self, split: str) -> str:
        """Its name among a model's metrics, such as "test/superclass/zero-shot"."""
        where, strict = self.external.name if self.external else split, "strict" if self.strict_norm else ""
        return "/".join(filter(None, (where, self.slice_name, self.task, strict, self.method())))


@dataclass(frozen=True)
class Measurement:
    """Of one model, with a step for each seed."""

    graph: ClipGraph
    seeds: Seeds
    evaluation: Evaluation
    scorings: tuple[Scoring, ...]
    data: Data[Truth]

    @property
    def truth(self) -> Truth:
        return self.data.value

    def supervision(self) -> Supervision:
        if self.evaluation.probe_share:
            return Supervision("label-supervised, linear probe", True)
        return self.graph.supervision(self.seeds[0])

    def steps(self, metric: str | Metric = "auroc") -> list[Measure]:
        own, task = metric if isinstance(metric, Metric) else None, self.evaluation.task
        if metric in ("f1", "ece") and not self.scorings[0].calibrated:
            raise NoValueError(
                "not applicable", "The file has no validation scores to set thresholds and calibration on."
            )
        if metric == UNCALIBRATED and self.seeds[0].origin == "scores":
            raise NoValueError("not applicable", "A file of scores need not hold probabilities.")

        def measure(variant: Variant, scoring: Scoring) -> Measure:
            label = f"{variant.name}, {self.evaluation.path(scoring.split)}"
            label += f", {own.name}" if own else ", uncalibrated" if metric == UNCALIBRATED else ""
            options = {"resamples": self.graph.context.options.resamples, "uncalibrated": metric == UNCALIBRATED}
            return self.graph.once(
                ("measure", scoring.step, task, self.data, id(own), metric == UNCALIBRATED),
                lambda: Measure(label=label, scores=scoring.step, task=task, truth=self.data, metric=own, **options),  # type: ignore[arg-type]
            )

        return list(map(measure, self.seeds, self.scorings))


def measurement(graph: ClipGraph, seeds: Seeds, asked: Evaluation, beside: Seeds | None = None) -> Measurement:
    """With `beside`, only the records that both models could use are scored, so that the two can be paired."""
    if asked.external and graph.context.options.validation_only:
        raise NoValueError("not run", "External cohorts are test data, which --validation-only leaves unread.")
    if asked.probe_share and seeds[0].origin == "scores":
        raise NoValueError("not applicable", "A file of scores has no embeddings to probe.")
    first, *_ = scorings = tuple(graph.scoring(variant, asked.external, asked.probe_share) for variant in seeds)
    other = graph.scoring(beside[0], asked.external, asked.probe_share) if beside else first
    sources = [asked.external or side[0].recipe.cohort for side in (seeds, beside or seeds)]
    wanted = key_of_settings((asked.task, asked.slice, asked.strict_norm))
    key = "truth", first.cohort, other.cohort, first.classes.get(asked.task), wanted
    truth = graph.once(key, lambda: _truth(first, other, asked, is_one_source=sources[0] == sources[1]))
    return Measurement(graph, seeds, asked, scorings, truth)


def _truth(scoring: Scoring, other: Scoring, asked: Evaluation, *, is_one_source: bool) -> Data[Truth]:
    cohort, task = scoring.cohort, asked.task
    if not cohort.tasks.get(task) or (asked.strict_norm and "strict" not in cohort.tasks):
        raise NoValueError("not assessed", f"{cohort.title} has no such labels.")
    if task not in scoring.classes:
        raise NoValueError("not applicable", f"There are no scores for the task {task}.")
    records, others = records_of(cohort, scoring.split), records_of(other.cohort, other.split)
    # In two cohorts, equal ids may be different records.
    ours, theirs = (
        side.select("record", *(() if is_one_source else ("waveform",))).rows() for side in (records, others)
    )
    shared = np.fromiter(map(set(theirs).__contains__, ours), bool)
    if cohort.name != other.cohort.name or not shared.any():
        raise NoValueError("not applicable", "The two models are tested on different cohorts.")
    rows = np.flatnonzero(records["scored"].to_numpy() & shared)
    records, classes = records[rows], cohort.tasks[task]
    labels = label_matrix(records, task, classes).copy()
    if asked.strict_norm and "NORM" in classes:
        labels[:, classes.index("NORM")] = label_matrix(records, "strict", ("NORM",))[:, 0]
    include = in_slice(records, asked.slice)
    if include.sum() < 2:
        raise NoValueError("too few cases", f"{include.sum()} records of {cohort.title} are in this slice.")
    columns = np.array([scoring.classes[task].index(name) for name in classes])
    return data_of(Truth(rows, columns, classes, labels, records["patient"].to_numpy(), include))


@dataclass(frozen=True)
class Quantity:
    """An average over classes, or the difference between two."""

    first: Measurement
    second: Measurement | None = None
    classes: Sequence[str] | None = None  # None: all
    part: str = ""  # the name of those classes among a model's metrics
    left_out: tuple[str, ...] = ()  # beyond those that the slice itself lacks
    supervision: Supervision | None = None  # where it is not the model's own

    @property
    def sides(self) -> tuple[Measurement, ...]:
        return (self.first, self.second) if self.second else (self.first,)

    def read(self, metric: str | Metric) -> Value:
        first, second = self.first, self.second
        is_gap = second is not None and second.evaluation != first.evaluation
        names = [side.evaluation.slice_name if is_gap else side.seeds[0].title for side in self.sides]
        sides = (names[0], names[1]) if second else None
        value = self._of_own(metric, sides) if isinstance(metric, Metric) else self._of_tallied(metric, sides)
        single = self.classes[0] if self.classes and len(self.classes) == 1 and not second else None
        return replace(
            value,
            n=sum(int(side.truth.include.sum()) for side in (self.sides if is_gap else [first])),
            positives=first.truth.positives()[single] if single else None,
            left_out=(*value.left_out, *self.left_out) if value.value is not None else (),
            detail="No class here has enough positives and negatives." if value.value is None else "",
        )

    def _key(self, metric: str) -> str:
        return "/".join(filter(None, (self.first.evaluation.path(self.first.scorings[0].split), self.part, metric)))

    def _of_tallied(self, metric: str, sides: tuple[str, str] | None) -> Value:
        result, tallied = self.first.graph.context.result, "ece" if metric == UNCALIBRATED else metric
        seeds = [[measured_in(result(step)) for step in side.steps(metric)] for side in self.sides]
        if sides:
            found = difference(seeds[0], seeds[1], tallied, self.classes)
            return Value.of(found, 0, sides=sides if found else None)
        # A macro average brings all of its metrics into MLflow, also where the table shows one.
        names = {metric: tallied}
        if metric in TALLIED and not self.part:
            names = {name: name for name in (TALLIED if self.first.scorings[0].calibrated else ("auroc", "auprc"))}
        used = [at for at, name in enumerate(self.first.truth.classes) if name in self._used()]
        logged = [
            {self._key(name): float(seed.point[TALLIED.index(row), used].mean()) for name, row in names.items()}
            for seed in (seeds[0] if used else ())
        ]
        return Value.of(estimate(seeds[0], tallied, self.classes), 0, logged=logged)

    def _asked(self) -> Sequence[str]:
        return self.first.truth.classes if self.classes is None else self.classes

    def _used(self) -> list[str]:
        usable = [side.truth.usable() for side in self.sides]
        return [name for name in self._asked() if all(name in names for names in usable)]

    def _of_own(self, metric: Metric, sides: tuple[str, str] | None) -> Value:
        used, result = self._used(), self.first.graph.context.result
        seeds: list[list[Drawn | None]] = [
            [side.truth.macro(result(step).arrays(MEASURED)["values"], used) for step in side.steps(metric)]
            for side in self.sides
        ]
        value = Value.difference(seeds[0], seeds[1], sides, metric.top) if sides else Value.mean(seeds[0], metric.top)
        return replace(
            value,
            logged=[{self._key(metric.name): one} for one in value.by_seed],
            left_out=tuple(name for name in self._asked() if name not in used),
            rare=tuple(name for name in used if any(side.truth.positives()[name] < RARE_BELOW for side in self.sides)),
        )
