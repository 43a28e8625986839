"""A study of grids, as the driver runs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ecgclip_core.text.prompts import prompt_texts
from orchestrator.engine.digests import digest
from orchestrator.engine.plan import Plan
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.step import Step
from orchestrator.records import StudyRecord
from orchestrator.study.arms import Arms
from orchestrator.study.cells import Filler, Quantity
from orchestrator.study.choosing import cell_names, chosen_cells
from orchestrator.study.cohorts import MAIN_TASK, Cohorts
from orchestrator.study.compute import compute_table
from orchestrator.study.declaration import Study
from orchestrator.study.description import configuration
from orchestrator.study.model_runs import ModelRuns
from orchestrator.study.program import common_fields
from orchestrator.study.release import release_entry
from orchestrator.study.tables import Tables
from orchestrator.study.wiring import Subject, Wiring
from orchestrator.tracking.run import Snapshot


class GridStudy:
    def __init__(self, study: Study, plan: Plan, cohorts: Cohorts) -> None:
        self.name, self.study, self.plan, self.cohorts = study.name, study, plan, cohorts
        self.wiring, self.arms = Wiring(cohorts), Arms(study, cohorts.options)
        self.tables = Tables(self.arms, self.wiring).planned
        quantities = [q for table in self.tables for q in table.quantities.values() if isinstance(q, Quantity)]
        self.models = ModelRuns(plan, self.wiring, [answer for quantity in quantities for answer in quantity.answers])
        self.nodes = [plan.node(step) for quantity in quantities for step in quantity.steps()]
        self.targets: Sequence[Step] = self._selected()
        private = any(cohort.private for cohort in cohorts.usable())
        self.filler = Filler(plan, self.models.key, study.reference.values if study.reference else {}, private)
        self.summaries = cohorts.summaries()
        trained = [arm[0].recipe for arm in self.arms.main.values() if arm[0].origin == "trained"]
        self.configuration = configuration(trained, study.reference, plan.checksums)
        shape = [[table.key, table.rows, table.columns] for table in self.tables]
        self.key = f"{self.name}-{digest([cohorts.options.preset, shape, [node.id for node in self.nodes]])[:16]}"

    def _selected(self) -> list[Step]:
        cells = [
            (quantity, cell_names(table, row, column))
            for table in self.tables
            for (row, column), quantity in table.quantities.items()
        ]
        chosen = chosen_cells(self.cohorts.options.only, cells)
        answers = [answer for quantity in chosen if isinstance(quantity, Quantity) for answer in quantity.answers]
        # Weights and scores are wanted for themselves: a damaged one is made again even if its measurements are there.
        wanted: list[Step] = []
        for answer in answers:
            wanted += [self.models.node(subject).step for subject in answer.arm]
            wanted += [*(scoring.step for scoring in answer.scorings), *answer.steps]
        return list(dict.fromkeys(wanted))

    def upcoming(self) -> list[Step]:
        return []

    def advance(self, scheduler: Scheduler) -> None:
        pass

    def snapshot(self) -> Snapshot:
        # Subjects that differ only in their prompts are one model, with one run.
        by_run: dict[str, Subject] = {}
        shown = [s for s in self.models.answers if by_run.setdefault(self.models.key(s), s) is s or s.main]
        subjects = by_run.values()
        trained = {s.name: (self.models.node(s), self.models.key(s)) for s in subjects if s.origin == "trained"}
        first = next(iter(self.arms.main.values()))[0]
        record = StudyRecord(
            **common_fields(self.name, self.plan, self.cohorts),
            complete=all(node.result for node in self.nodes),
            configuration=self.configuration,
            prompts={
                name: tuple(prompt_texts({name: texts}))
                for name, texts in self.wiring.prompts(first)[MAIN_TASK].items()
            },
            cohorts=self.summaries,
            models=tuple(map(self.models.model, shown)),
            tables=(*map(self.filler.table, self.tables), compute_table(trained, self.plan.nodes.values())),
        )
        return Snapshot(self.key, record, [run for subject in subjects if (run := self.models.run(subject))])

    def journal(self) -> dict[str, Any]:
        main = [
            arm[0] for arm in self.arms.main.values() if arm[0].origin == "trained" and arm[0] in self.models.answers
        ]
        return {"key": self.key, "release": release_entry(self.plan, self.wiring, main, self.targets)}
