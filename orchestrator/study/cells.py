"""Cells and tables before their values are known, and filling them from results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ecgclip_core.evaluation.bootstrap import Measured
from ecgclip_core.evaluation.estimates import difference, estimate, holm
from orchestrator.engine.plan import Node, Plan
from orchestrator.records import Cell, Metric, Role, Table
from orchestrator.steps.measure import Measure, measured_in
from orchestrator.study.questions import Answer, NoAnswerError
from orchestrator.study.wiring import Subject


@dataclass(frozen=True)
class Quantity:
    """An average over classes, or the difference between two."""

    first: Answer
    second: Answer | None = None
    classes: Sequence[str] | None = None  # None: all
    left_out: tuple[str, ...] = ()  # beyond those that the slice itself lacks
    supervision: str = ""  # where it is not the model's own

    @property
    def answers(self) -> tuple[Answer, ...]:
        return (self.first, self.second) if self.second else (self.first,)

    def steps(self) -> list[Measure]:
        return [step for answer in self.answers for step in answer.steps]


@dataclass(frozen=True)
class PlannedTable:
    key: str
    title: str
    role: Role
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    metrics: tuple[Metric, ...]
    quantities: Mapping[tuple[str, str], Quantity | NoAnswerError]
    notes: tuple[str, ...] = ()


def corrected(cells: Sequence[dict[str, Any]]) -> tuple[Cell, ...]:
    """A table's cells, with Holm's correction among those that hold a test."""
    adjusted = iter(holm([cell["p_raw"] for cell in cells if cell.get("p_raw") is not None]))
    return tuple(
        Cell.model_validate(cell | {"p": None if cell.get("p_raw") is None else next(adjusted)}) for cell in cells
    )


def lacking(nodes: Iterable[Node], private: bool) -> dict[str, Any] | None:
    """Why a cell that needs these nodes has no value yet, if it has none."""
    unfinished = [node for node in nodes if node.result is None]
    for node in unfinished:
        if node.state in ("failed", "blocked"):
            # An error's text may quote a file's name or a report, so that of a private study stays in the store.
            hidden = private and node.state == "failed"
            return {
                "reason": "failed",
                "detail": f"{node.name} failed; its log has the cause" if hidden else node.cause,
            }
    return {"reason": "not run"} if unfinished else None


@lru_cache(256)
def measured_by(node: Node) -> Measured:
    assert node.result is not None
    return measured_in(node.result)


class Filler:
    def __init__(
        self,
        plan: Plan,
        run_of: Callable[[Subject], str],
        published: Mapping[tuple[str, str, str, str], float],
        private: bool,
    ) -> None:
        self.plan, self.run_of, self.published, self.private = plan, run_of, published, private
        self._known: dict[tuple[str, str, str, Metric], dict[str, Any]] = {}

    def table(self, planned: PlannedTable) -> Table:
        cells: list[dict[str, Any]] = [
            {
                "row": row,
                "column": column,
                "metric": metric,
                "published": self.published.get((planned.key, row, column, metric)),
            }
            | self._content(planned, row, column, metric)
            for row in planned.rows
            for column in planned.columns
            for metric in planned.metrics
        ]
        fields = {
            name: getattr(planned, name) for name in ("key", "title", "role", "rows", "columns", "metrics", "notes")
        }
        return Table(**fields, cells=corrected(cells))

    def _content(self, planned: PlannedTable, row: str, column: str, metric: Metric) -> dict[str, Any]:
        quantity, key = planned.quantities[row, column], (planned.key, row, column, metric)
        if isinstance(quantity, NoAnswerError):
            return {"reason": quantity.reason, "detail": quantity.detail}
        if metric in ("f1", "ece") and not all(answer.scorings[0].calibrated for answer in quantity.answers):
            return {
                "reason": "not applicable",
                "detail": "The file has no validation scores to set thresholds and calibration on.",
            }
        if key not in self._known:
            if why := lacking(map(self.plan.node, quantity.steps()), self.private):
                return why
            self._known[key] = self._value(quantity, metric)
        return self._known[key]

    def _value(self, quantity: Quantity, metric: Metric) -> dict[str, Any]:
        sides = [[measured_by(self.plan.node(step)) for step in answer.steps] for answer in quantity.answers]
        first = quantity.first
        if quantity.second:
            found = difference(sides[0], sides[1], metric, quantity.classes)
        else:
            found = estimate(sides[0], metric, quantity.classes)
        single = quantity.classes[0] if quantity.classes and len(quantity.classes) == 1 else None
        disjoint = quantity.second and quantity.second.question != first.question
        facts: dict[str, Any] = {
            "n": sum(side[0].n for side in sides) if disjoint else sides[0][0].n,
            "positives": first.positives()[single] if single and not quantity.second else None,
        }
        if found is None:
            return facts | {"reason": "too few cases", "detail": "No class here has enough positives and negatives."}
        names = [
            answer.question.slice_name if disjoint else answer.arm[0].name.partition(", seed ")[0]
            for answer in quantity.answers
        ]
        return (
            facts
            | vars(found)
            | {
                "p_raw": found.p,
                "left_out": (*found.left_out, *quantity.left_out),
                "runs": tuple(
                    dict.fromkeys(self.run_of(subject) for answer in quantity.answers for subject in answer.arm)
                ),
                "results": tuple(self.plan.node(step).id for step in quantity.steps()),
                "sides": tuple(names) if quantity.second else None,
                "supervision": quantity.supervision
                or " against ".join(dict.fromkeys(answer.supervision() for answer in quantity.answers)),
            }
        )
