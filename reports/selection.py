"""Picking out the parts of a record that a sentence or a figure is about."""

from __future__ import annotations

import math

from orchestrator.records import Cell, CohortSummary, Search, StudyRecord, Table

ALPHA = 0.05


def measured(table: Table, metric: str | None = None) -> list[tuple[Cell, float]]:
    """The cells that hold a number, each with that number."""
    return [
        (cell, cell.value)
        for cell in table.cells
        if cell.value is not None and math.isfinite(cell.value) and metric in (None, cell.metric)
    ]


def tables_of(study: StudyRecord, *roles: str) -> list[Table]:
    return [table for table in study.tables if table.role in roles]


def is_paired(table: Table) -> bool:
    return table.role in ("difference", "gap", "gain")


def is_significant(cell: Cell) -> bool:
    return cell.p is not None and cell.p < ALPHA


def cohort_of(study: StudyRecord, table: Table) -> CohortSummary | None:
    """The cohort that a table was scored on. None where the record leaves a doubt."""
    if table.role != "external":
        training = [cohort for cohort in study.cohorts if cohort.use == "training" and not cohort.absent]
        # The main models' cohort comes first. Another table's rows may each have their own.
        is_main = table.role in ("zero_shot", "probe", "baseline", "per_class")
        return training[0] if training and (is_main or len({cohort.name for cohort in training}) == 1) else None
    external = [cohort for cohort in study.cohorts if cohort.use == "external"]
    named = [cohort for cohort in external if table.key == f"external-{cohort.name}"] or external
    return named[0] if len(named) == 1 else None


def searched_settings(search: Search) -> list[str]:
    return list(dict.fromkeys(name for trial in search.trials for name in trial.settings))
