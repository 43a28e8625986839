"""The tables of one set of questions: each model beside its controls, and what it gains from the ECG."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ecgclip_core.data.cohort import Split
from ecgclip_core.evaluation.bootstrap import Drawn, Resampler
from ecgclip_core.evaluation.estimates import over_best
from ecgclip_core.evaluation.metric import METRICS
from ecgclip_core.language import grading
from ecgclip_core.language.recipe import CONDITIONS
from orchestrator.engine.step import Step
from orchestrator.experiment.spec import CellSpec, NoValueError, Place, TableSpec, Value
from orchestrator.steps.answer import ANSWERS
from orchestrator.studies.language.graph import Answers, QuestionGraph

REAL, BLIND, COMMONEST, EVERY_TYPE = CONDITIONS["real"], "Trained blind", "Commonest answer", "All questions"
COLUMNS = (*CONDITIONS.values(), BLIND, COMMONEST)
STATISTICS = {"accuracy": grading.accuracy, "any_order": grading.any_order, "bleu4": grading.bleu4}
GAIN = (
    "The gain is the score with the real ECG minus that of the best control. The interval's lower end and the p-value "
    "are the least favourable over all controls."
)
CONTROLS = (
    "Zeros, only text and another patient's ECG are given to the same model at test time. The blind model is trained "
    "without ECGs. The commonest answer is that to the same question in the training split."
)
Cells = Mapping[Place, CellSpec | NoValueError]


class QuestionTables:
    def __init__(self, graph: QuestionGraph) -> None:
        self.graph, self.split, resamples = graph, graph.context.options.split, graph.context.options.resamples
        self.resamplers: dict[Split, Resampler] = {
            split: Resampler(graph.samples[split].patients(), resamples) for split in graph.samples if split != "train"
        }
        self.types = np.array([question.type for question in graph.reported.questions])
        self._answers = cache(lambda step: graph.context.result(step).files.read_json(ANSWERS))
        self._graded, self._cell = cache(self._grade), partial(CellSpec, cohort=graph.cohort)

    def _grade(self, step: Step | None, condition: str, split: Split) -> np.ndarray:
        sample = self.graph.samples[split]
        answers = self._answers(step)[condition] if step else sample.commonest
        return grading.graded(answers, [question.answer for question in sample.questions])

    def _columns(self, name: str) -> dict[str, tuple[Answers, str]]:
        """Whose answers each holds, and under which condition."""
        row = self.graph.rows[name]
        found = {CONDITIONS[condition]: (row, condition) for condition in row.conditions}
        blind = {BLIND: (self.graph.blind[name], "text")} if name in self.graph.blind else {}
        return found | blind | {COMMONEST: (Answers(()), "")}

    def _seeds(self, answers: Answers, condition: str, metric: str, kind: str) -> list[Drawn | None]:
        include = None if kind == EVERY_TYPE else self.types == kind
        steps: Sequence[Step | None] = answers.reported or (None,)
        counts = (self._graded(step, condition, self.split) for step in steps)
        return [self.resamplers[self.split].drawn(STATISTICS[metric], own, include) for own in counts]

    def _value(self, name: str, column: str, metric: str, kind: str) -> CellSpec | NoValueError:
        if not (found := self._columns(name).get(column)):
            return NoValueError("not assessed")
        return self._cell(
            found[0].reported, lambda: Value.mean(self._seeds(*found, metric, kind), 100), found[0].models
        )

    def _gain(self, name: str, metric: str, kind: str) -> CellSpec | NoValueError:
        columns = self._columns(name)
        if REAL not in columns or len(columns) < 3:
            return NoValueError("not assessed", "The file needs answers with the real ECG, and under a control.")

        def read() -> Value:
            seeds = {column: list(filter(None, self._seeds(*own, metric, kind))) for column, own in columns.items()}
            if not all(seeds.values()):
                raise NoValueError("too few cases")
            real = seeds.pop(REAL)
            found, best = over_best(real, list(seeds.values()), 100)
            return Value.of(found, real[0].n, sides=(REAL, list(seeds)[best]))

        steps = list(dict.fromkeys(step for answers, _ in columns.values() for step in answers.reported))
        return self._cell(steps, read, columns[REAL][0].models)

    def _validated(self, row: Answers) -> Value:
        counts = (self._graded(step, "real", "validation") for step in row.validated)
        return Value.mean([self.resamplers["validation"].drawn(grading.accuracy, own) for own in counts], 100)

    def planned(self) -> list[TableSpec]:
        graph, rows, types, tables = (
            self.graph,
            self.graph.rows,
            list(dict.fromkeys(self.types.tolist())),
            list[TableSpec](),
        )
        kinds = types if len(types) > 1 else []
        left_out = [f"Left out of every row: {count:,} because {why}." for why, count in graph.loaded.left_out.items()]
        validation = {
            name: self._cell(row.validated, partial(self._validated, row), row.models)
            for name, row in rows.items()
            if row.validated
        }

        def add(key: str, title: str, cells: Cells, *notes: str, **more: Any) -> None:
            about: dict[str, Any] = {
                "axes": ("Model", "Given"),
                "unit": "question",
                "source": graph.set.title(),
                "notes": (*notes, *graph.loaded.notes),
            }
            tables.append(TableSpec(f"{graph.set.name}-{key}", f"{title}: {graph.set.name}", cells, **about | more))

        def pick(value_of: Callable[[CellSpec], Value]) -> list[str]:
            values = {name: value for name, cell in validation.items() if (value := value_of(cell).value) is not None}
            is_whole = values and len(values) == len(validation)
            return [f"Validation accuracy picks “{max(values, key=values.__getitem__)}”."] if is_whole else []

        for metric, title in {"accuracy": "accuracy", **({"bleu4": "BLEU-4"} if graph.set.free_text else {})}.items():
            cells: Cells = {
                (name, kind, metric): self._gain(name, metric, kind) for name in rows for kind in (EVERY_TYPE, *kinds)
            }
            shown = dict.fromkeys(("headline", "printed"), metric == "accuracy")
            add(
                f"gain-{metric}",
                f"Signal gain in {title}",
                cells,
                GAIN,
                *left_out,
                role="gain",
                late_notes=pick,
                axes=("Model", "Questions"),
                **shown,
            )
        has_lists = any(len(question.answers) > 1 for question in graph.reported.questions)
        for metric in (metric for metric in STATISTICS if metric != "any_order" or has_lists):
            cells = {
                (name, column, metric): self._value(name, column, metric, EVERY_TYPE)
                for name in rows
                for column in COLUMNS
            }
            add(metric.replace("_", "-"), METRICS[metric].title, cells, CONTROLS)
        for metric in ("accuracy", "bleu4"):
            cells = {
                (f"{name}, {kind}", column, metric): self._value(name, column, metric, kind)
                for kind in kinds
                for name in rows
                for column in COLUMNS
            }
            add(
                f"{metric}-by-type",
                f"{METRICS[metric].title} by type of question",
                cells,
                axes=("Model and type", "Given"),
            )
        if self.split == "test":
            cells = {(name, REAL, "accuracy"): cell for name, cell in validation.items()}
            add("validation", "Accuracy on validation", cells, split="validation", late_notes=pick)
        return tables
