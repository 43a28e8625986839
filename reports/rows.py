"""Cells and trials as flat rows, at full precision, for CSV and JSON."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Sequence
from typing import Any

from orchestrator.records import Cell, StudyRecord, Table
from reports.escaping import spreadsheet
from reports.selection import searched_settings

CELL_COLUMNS = (
    *("table", "row", "column", "metric", "value", "low", "high", "p", "n", "seeds", "reason", "run_id"),
    *("p_raw", "spread", "positives", "detail", "supervision", "published", "minuend", "subtrahend"),
    *("rare", "left_out", "role", "split", "synthetic", "data", "result_id"),
)


def cell_rows(study: StudyRecord) -> list[dict[str, Any]]:
    """A row for each cell, keyed by CELL_COLUMNS. A missing number or reason is None."""
    return [_cell_row(study, table, cell) for table in study.tables for cell in table.cells]


def _cell_row(study: StudyRecord, table: Table, cell: Cell) -> dict[str, Any]:
    minuend, subtrahend = cell.sides or ("", "")
    values = dict(cell) | {
        "table": table.key,
        "run_id": " ".join(cell.runs),
        "minuend": minuend,
        "subtrahend": subtrahend,
        "rare": "; ".join(cell.rare),
        "left_out": "; ".join(cell.left_out),
        "role": table.role,
        "split": "" if table.role == "compute" else table.split,
        **_origin(study),
        "result_id": " ".join(cell.results),
    }
    return {name: _finite(values[name]) for name in CELL_COLUMNS}


def trial_rows(study: StudyRecord) -> list[dict[str, Any]]:
    if study.search is None:
        return []
    names = searched_settings(study.search)
    return [
        {
            "trial": trial.number,
            "status": trial.status,
            "winner": trial.number == study.search.winner,
            "epochs": trial.epochs,
            "score": _finite(trial.score),
            "run_id": trial.run,
            **_origin(study),
            **{f"setting:{name}": trial.settings.get(name) for name in names},
        }
        for trial in study.search.trials
    ]


def _origin(study: StudyRecord) -> dict[str, Any]:
    # In words too, for a row that is pasted without its header.
    return {"synthetic": study.synthetic, "data": "synthetic" if study.synthetic else "real"}


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def csv_text(columns: Sequence[str], rows: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(
        [spreadsheet(value) if isinstance(value, str) else value for value in row.values()] for row in rows
    )
    return text.getvalue()
