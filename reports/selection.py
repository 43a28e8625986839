"""Picking out the parts of a record that a sentence or a figure is about."""

from __future__ import annotations

import math

from ecgclip_core.model.lineage import Lineage
from orchestrator.records import Cell, CohortSummary, SearchRecord, StudyRecord, Table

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


def by_cohort(study: StudyRecord, table: Table) -> list[tuple[CohortSummary, list[Cell]]]:
    """The cohorts that a table's values were scored on, each with its cells."""
    groups = [(cohort, [cell for cell, _ in measured(table) if cell.cohort == cohort.key]) for cohort in study.cohorts]
    return [(cohort, cells) for cohort, cells in groups if cells]


def lineages(study: StudyRecord) -> list[Lineage]:
    """Of every model, and of those that they were fine-tuned from."""
    return [one for model in study.models if model.lineage for one in model.lineage.generations()]


def searched_settings(search: SearchRecord) -> list[str]:
    return list(dict.fromkeys(name for trial in search.trials for name in trial.settings))
