"""A study whose tables are declared cell by cell: each cell names its steps, and says how to read their results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ecgclip_core.evaluation.estimates import Estimate
from ecgclip_core.evaluation.means import Drawn, contrast, pooled
from orchestrator.engine.digests import digest
from orchestrator.engine.plan import Node, Plan
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.step import Step
from orchestrator.engine.store import Result
from orchestrator.records import Account, Metric, Model, Setting, StudyRecord, Table
from orchestrator.steps.fitting import FitStep
from orchestrator.study.cells import corrected, lacking
from orchestrator.study.choosing import cell_names, chosen_cells
from orchestrator.study.cohorts import Cohorts
from orchestrator.study.compute import compute_table
from orchestrator.study.model_runs import run_key, run_of, status_of, training_facts
from orchestrator.study.program import common_fields
from orchestrator.study.questions import NoAnswerError
from orchestrator.tracking.run import STUDY, Snapshot

Content = dict[str, Any]  # fields of a Cell. "by_seed" may give each of its runs a metric
Place = tuple[str, str, Metric]
Seeds = Sequence[Drawn | None]
TOO_FEW: Content = {"reason": "too few cases"}


@dataclass(frozen=True, eq=False)
class Deferred:
    steps: Sequence[Step]
    content: Callable[[], Content]  # called once, when the steps are done
    runs: Sequence[Step] = ()  # the tracked steps that the value is of, one for each seed
    published: float | None = None


@dataclass(frozen=True)
class DeferredTable:
    outline: Table  # without cells
    cells: Mapping[Place, Deferred | NoAnswerError]
    late_notes: Callable[[], Sequence[str]] = tuple


@dataclass(frozen=True)
class Tracked:
    """A step that gets a run in MLflow."""

    settings: Mapping[str, Any]
    release: str = ""  # its file in an export
    files: Callable[[], Mapping[str, Callable[[], bytes]]] = field(default=dict)


def deferred_table(cells: Mapping[Place, Deferred | NoAnswerError], **outline: Any) -> DeferredTable:
    """`outline` holds fields of the Table, and may hold `late_notes`."""
    late_notes = outline.pop("late_notes", tuple)
    rows, columns, metrics = (tuple(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    shape = {"role": "result", "rows": rows, "columns": columns, "metrics": metrics, "cells": ()}
    return DeferredTable(Table.model_validate(shape | outline), cells, late_notes)


def content_of(found: Estimate | None, n: int, **more: Any) -> Content:
    return vars(found) | {"p_raw": found.p, "n": n} | more if found else TOO_FEW


def pooled_content(seeds: Seeds, top: float | None = None) -> Content:
    if not (drawn := [seed for seed in seeds if seed]) or None in seeds:
        return TOO_FEW
    return content_of(pooled(drawn, top), drawn[0].n, by_seed=[seed.value for seed in drawn])


def contrast_content(first: Seeds, second: Seeds, sides: tuple[str, str], top: float | None = None) -> Content:
    if None in (*first, *second):
        return TOO_FEW
    ours, theirs = ([seed for seed in side if seed] for side in (first, second))
    return content_of(contrast(ours, theirs, top), ours[0].n, sides=sides)


class TabledStudy:
    """A subclass tracks its models, calls `settle` with its tables, and gives an account of itself."""

    def __init__(self, name: str, plan: Plan, cohorts: Cohorts) -> None:
        self.name, self.plan, self.cohorts = name, plan, cohorts
        self.tracked: dict[Node, Tracked] = {}
        self.configuration: tuple[Setting, ...] = ()
        self.disclosures: tuple[str, ...] = ()
        self._known: dict[Deferred, Content] = {}

    def account(self) -> Account:
        raise NotImplementedError

    def track(self, step: Step, about: Tracked) -> None:
        """Equal steps are one run, under the name that came first."""
        self.tracked.setdefault(self.plan.node(step), about)

    def disclose(self, sentence: str) -> None:
        """Says it now, and at the top of the card."""
        self.cohorts.say(sentence)
        self.disclosures += (sentence,)

    def settle(self, tables: Sequence[DeferredTable]) -> None:
        self.tables = tables
        named = [(cell, cell_names(table.outline, *at[:2])) for table in tables for at, cell in table.cells.items()]
        chosen = chosen_cells(self.cohorts.options.only, named)
        self.targets: Sequence[Step] = list(
            dict.fromkeys(step for cell in chosen for step in (*cell.runs, *cell.steps))
        )
        steps = dict.fromkeys(step for cell, _ in named if isinstance(cell, Deferred) for step in cell.steps)
        self.nodes = [self.plan.node(step) for step in steps]
        shape = [table.outline.model_dump(include={"key", "rows", "columns"}) for table in tables]
        self.key = f"{self.name}-{digest([self.cohorts.options.preset, shape, [node.id for node in self.nodes]])[:16]}"
        self.private = any(cohort.private for cohort in self.cohorts.usable())
        self.summaries = self.cohorts.summaries()

    def done(self, *steps: Step) -> bool:
        return all(self.plan.node(step).result for step in steps)

    def result(self, step: Step) -> Result:
        result = self.plan.node(step).result
        assert result is not None
        return result

    def upcoming(self) -> list[Step]:
        return []

    def advance(self, scheduler: Scheduler) -> None:
        pass

    def content(self, cell: Deferred | NoAnswerError) -> Content:
        if isinstance(cell, NoAnswerError):
            return {"reason": cell.reason, "detail": cell.detail}
        if cell not in self._known:
            nodes = list(map(self.plan.node, cell.steps))
            if why := lacking(nodes, self.private):
                return why | {"published": cell.published}
            runs = tuple(dict.fromkeys(run_key(self.plan.node(step)) for step in cell.runs)) or (STUDY,)
            sources = {"runs": runs, "results": tuple(node.id for node in nodes), "published": cell.published}
            self._known[cell] = cell.content() | sources
        return self._known[cell]

    def snapshot(self) -> Snapshot:
        tables, metrics = [], defaultdict[str, dict[str, float]](dict)
        for table in self.tables:
            cells: list[Content] = []
            for (row, column, metric), cell in table.cells.items():
                cells.append({"row": row, "column": column, "metric": metric} | self.content(cell))
                # Without the row where it only names the model, so that the UI compares models under one key.
                names = (table.outline.key, row * ((table.outline.axes or ("",))[0] != "Model"), column, metric)
                for run, value in zip(cells[-1].get("runs", ()), cells[-1].pop("by_seed", ()), strict=False):
                    metrics[run]["/".join(filter(None, names))] = value
            notes = (*table.outline.notes, *table.late_notes())
            tables.append(table.outline.model_copy(update={"cells": corrected(cells), "notes": notes}))

        trained = {node.step.label: (node, run_key(node)) for node in self.tracked if isinstance(node.step, FitStep)}
        common = common_fields(self.name, self.plan, self.cohorts)
        common["disclosures"] += self.disclosures
        record = StudyRecord(
            **common,
            complete=all(node.result for node in self.nodes),
            configuration=self.configuration,
            cohorts=self.summaries,
            models=tuple(
                Model(
                    name=name, run=run, result=node.id, origin="trained", status=status_of(node), **training_facts(node)
                )
                for name, (node, run) in trained.items()
            ),
            tables=(*tables, compute_table(trained, self.plan.nodes.values())),
            account=self.account(),
        )
        runs = [
            run_of(node, node.step.label, about.settings, metrics=metrics[run_key(node)], files=about.files())
            for node, about in self.tracked.items()
            if status_of(node) != "not run"
        ]
        return Snapshot(self.key, record, runs)

    def journal(self) -> dict[str, Any]:
        wanted = set(map(self.plan.node, self.targets))
        files = {about.release: node.id for node, about in self.tracked.items() if about.release and node in wanted}
        return {"key": self.key, "release": {"files": files}}
