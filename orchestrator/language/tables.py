"""The tables of one set of questions: each model beside its controls, and what it gains from the ECG."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ecgclip_core.evaluation.means import Resampler, over_best
from ecgclip_core.language import grading
from ecgclip_core.language.recipe import CONDITIONS
from orchestrator.engine.step import Step
from orchestrator.language.wiring import Bench, Row
from orchestrator.records import Metric
from orchestrator.steps.answer import ANSWERS
from orchestrator.study.questions import NoAnswerError
from orchestrator.study.tabled import (
    TOO_FEW,
    Content,
    Deferred,
    DeferredTable,
    Place,
    Seeds,
    content_of,
    deferred_table,
    pooled_content,
)

REAL, BLIND, COMMONEST, EVERY_TYPE = CONDITIONS["real"], "Trained blind", "Commonest answer", "All questions"
COLUMNS = (*CONDITIONS.values(), BLIND, COMMONEST)
STATISTICS = {"accuracy": grading.accuracy, "any_order": grading.any_order, "bleu4": grading.bleu4}
TITLES: dict[Metric, str] = {"accuracy": "Accuracy", "any_order": "Order-free accuracy", "bleu4": "BLEU-4"}
GAIN = (
    "The gain is the score with the real ECG minus that of the best control. The interval's lower end and the p-value "
    "are the least favourable over all controls."
)
CONTROLS = (
    "Zeros, only text and another patient's ECG are given to the same model at test time. The blind model is trained "
    "without ECGs. The commonest answer is that to the same question in the training split."
)
Source = tuple[Row, str]  # whose answers, under which condition


class BenchTables:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.study, self.name = bench, bench.study, bench.set.name
        self.split, resamples = self.study.cohorts.options.split, self.study.cohorts.options.resamples
        self.resamplers = {
            split: Resampler(bench.samples[split].patients(), resamples) for split in {self.split, "validation"}
        }
        self.types = np.array([question.type for question in bench.reported.questions])
        self._graded, self._answers = (
            cache(self._grade),
            cache(lambda step: self.study.result(step).files.read_json(ANSWERS)),
        )

    def _grade(self, step: Step | None, condition: str, split: Any) -> np.ndarray:
        sample = self.bench.samples[split]
        answers = self._answers(step)[condition] if step else sample.commonest
        return grading.graded(answers, [question.answer for question in sample.questions])

    def _sources(self, name: str) -> dict[str, Source]:
        row = self.bench.rows[name]
        found = {CONDITIONS[condition]: (row, condition) for condition in row.conditions}
        blind = {BLIND: (self.bench.blind[name], "text")} if name in self.bench.blind else {}
        return found | blind | {COMMONEST: (Row(()), "")}

    def _seeds(self, source: Source, metric: Metric, kind: str) -> Seeds:
        include = None if kind == EVERY_TYPE else self.types == kind
        steps: Sequence[Step | None] = source[0].reported or (None,)
        counts = (self._graded(step, source[1], self.split) for step in steps)
        return [self.resamplers[self.split].drawn(STATISTICS[metric], own, include) for own in counts]

    def _value(self, name: str, column: str, metric: Metric, kind: str) -> Deferred | NoAnswerError:
        if not (source := self._sources(name).get(column)):
            return NoAnswerError("not assessed")
        return Deferred(
            source[0].reported, lambda: pooled_content(self._seeds(source, metric, kind), 100), source[0].models
        )

    def _gain(self, name: str, metric: Metric, kind: str) -> Deferred | NoAnswerError:
        sources = self._sources(name)
        if REAL not in sources or len(sources) < 3:
            return NoAnswerError("not assessed", "The file needs answers with the real ECG, and under a control.")

        def content() -> Content:
            seeds = {
                column: [seed for seed in self._seeds(source, metric, kind) if seed]
                for column, source in sources.items()
            }
            if not all(seeds.values()):
                return TOO_FEW
            real = seeds.pop(REAL)
            found, best = over_best(real, list(seeds.values()), 100)
            return content_of(found, real[0].n, sides=(REAL, list(seeds)[best]))

        steps = list(dict.fromkeys(step for row, _ in sources.values() for step in row.reported))
        return Deferred(steps, content, sources[REAL][0].models)

    def _validated(self, row: Row) -> Content:
        counts = (self._graded(step, "real", "validation") for step in row.validated)
        return pooled_content([self.resamplers["validation"].drawn(grading.accuracy, own) for own in counts], 100)

    def planned(self) -> list[DeferredTable]:
        bench, kinds = self.bench, list(dict.fromkeys(self.types.tolist()))
        kinds = kinds if len(kinds) > 1 else []
        left_out = [f"Left out of every row: {count:,} because {why}." for why, count in bench.reading.left_out.items()]
        common = {"unit": "question", "source": bench.set.title()}

        def table(key: str, title: str, cells: Any, *notes: str, **more: Any) -> DeferredTable:
            outline = common | {"axes": ("Model", "Given"), "notes": (*notes, *bench.reading.notes)} | more
            return deferred_table(cells, key=f"{self.name}-{key}", title=f"{title}: {self.name}", **outline)

        validation: dict[Place, Deferred] = {
            (name, REAL, "accuracy"): Deferred(row.validated, partial(self._validated, row), row.models)
            for name, row in bench.rows.items()
            if row.validated
        }

        def pick() -> Sequence[str]:
            values = {name: self.study.content(cell).get("value") for (name, _, _), cell in validation.items()}
            return (
                []
                if None in values.values()
                else [f"Validation accuracy picks “{max(values, key=lambda name: values[name] or 0)}”."]
            )

        tables = []
        gains: list[Metric] = ["accuracy", "bleu4"] if bench.set.free_text else ["accuracy"]
        for metric in gains:
            cells = {
                (name, kind, metric): self._gain(name, metric, kind)
                for name in bench.rows
                for kind in (EVERY_TYPE, *kinds)
            }
            outline = {
                "role": "gain",
                "headline": metric == "accuracy",
                "late_notes": pick,
                "axes": ("Model", "Questions"),
            }
            tables.append(
                table(
                    f"gain-{metric}",
                    f"Signal gain in {TITLES[metric].replace('A', 'a', 1)}",
                    cells,
                    GAIN,
                    *left_out,
                    **outline,
                )
            )
        has_lists = any(len(question.answers) > 1 for question in bench.reported.questions)
        for metric, title in TITLES.items():
            if metric != "any_order" or has_lists:
                cells = {
                    (name, column, metric): self._value(name, column, metric, EVERY_TYPE)
                    for name in bench.rows
                    for column in COLUMNS
                }
                tables.append(table(metric.replace("_", "-"), title, cells, CONTROLS))
        by_type: tuple[Metric, ...] = ("accuracy", "bleu4") if kinds else ()
        for metric in by_type:
            cells = {
                (f"{name}, {kind}", column, metric): self._value(name, column, metric, kind)
                for kind in kinds
                for name in bench.rows
                for column in COLUMNS
            }
            tables.append(
                table(
                    f"{metric}-by-type",
                    f"{TITLES[metric]} by type of question",
                    cells,
                    axes=("Model and type", "Given"),
                )
            )
        if self.split == "test":
            tables.append(
                table("validation", "Accuracy on validation", validation, split="validation", late_notes=pick)
            )
        return tables
