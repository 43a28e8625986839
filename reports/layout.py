"""A table of results as a grid of text, which Markdown, HTML, LaTeX and the terminal all draw."""

from __future__ import annotations

import math
from collections.abc import Sequence

from orchestrator.records import Cell, StudyRecord, Table
from reports.blocks import Entry, TextTable
from reports.notes import LEFT_OUT_MARK, RARE_MARK, table_notes
from reports.selection import is_paired, is_significant
from reports.wording import counted, interval, number, p_value

_MOST_COLUMNS_SIDE_BY_SIDE = 4
Column = tuple[Entry, list[Entry]]


def results_table(study: StudyRecord, table: Table) -> TextTable:
    """With one metric and few columns, as the table was declared. Otherwise a line for each row and column."""
    by_place = {(cell.row, cell.column, cell.metric): cell for cell in table.cells}

    def cell_at(row: str, column: str, metric: str) -> Cell:
        return by_place.get((row, column, metric)) or Cell(row=row, column=column, metric=metric)

    title = table.title
    row_header, column_header = table.axes
    titles = {cell.metric: cell.title for cell in table.cells}
    labels = [(Entry(row_header, "label"), [Entry(row, "label") for row in table.rows])]
    if len(table.metrics) == 1 and len(table.columns) <= _MOST_COLUMNS_SIDE_BY_SIDE + 2 * (table.role == "result"):
        (metric,) = table.metrics
        groups = [(column, [cell_at(row, column, metric) for row in table.rows]) for column in table.columns]
        if titles[metric].lower() not in title.lower():
            title += f" ({titles[metric]})"
    else:
        lines = [(row, column) for row in table.rows for column in table.columns]
        groups = [(titles[metric], [cell_at(*line, metric) for line in lines]) for metric in table.metrics]
        if len(table.columns) > 1:
            labels = [
                (labels[0][0], [Entry(row, "label") for row, _ in lines]),
                (Entry(column_header, "label"), [Entry(column, "label") for _, column in lines]),
            ]
        elif table.columns and table.role != "compute" and column_header and table.columns[0] not in title:
            title += f": {table.columns[0]}"

    columns = [*labels, *_counts(table, list(zip(*(cells for _, cells in groups), strict=True)))]
    for name, cells in groups:
        columns += _values(table, name, cells)
    return TextTable(
        headers=tuple(header for header, _ in columns),
        rows=tuple(zip(*(entries for _, entries in columns), strict=True)),
        title=title,
        key=table.key,
        notes=table_notes(study, table),
    )


def _counts(table: Table, lines: Sequence[Sequence[Cell]]) -> list[Column]:
    """Records and positives for each line. Records that are the same throughout are in the notes."""
    columns = []
    for header, field in ((f"{table.unit[0].upper()}{table.unit[1:]}s", "n"), ("Positives", "positives")):
        counts = [sorted({getattr(cell, field) for cell in line} - {None}) for line in lines]
        distinct = {count for line in counts for count in line}
        if table.role not in ("compute", "gap") and len(distinct) > (field == "n"):
            entries = [Entry(" / ".join(f"{count:,}" for count in line), "number") for line in counts]
            columns.append((Entry(header, "number"), entries))
    return columns


def _values(table: Table, name: str, cells: list[Cell]) -> list[Column]:
    signed = is_paired(table)
    columns = [(Entry(name, "value"), [_entry(cell, signed) for cell in cells])]
    if any(cell.p is not None for cell in cells):
        entries = [Entry("" if c.p is None else p_value(c.p), "number", strong=is_significant(c)) for c in cells]
        columns.append((Entry("p", "number"), entries))
    if any(cell.published is not None for cell in cells):
        texts = ["" if c.published is None else number(c.published, c, signed=signed) for c in cells]
        columns.append((Entry(f"Published {name}", "published"), [Entry(text, "published") for text in texts]))
    return columns


def _entry(cell: Cell, signed: bool) -> Entry:
    if cell.value is None or not math.isfinite(cell.value):
        reason = cell.reason or ("not run" if cell.value is None else "undefined")
        return Entry(reason, "absent", runs=cell.runs, hint=cell.detail)
    text = number(cell.value, cell, signed=signed)
    if cell.spread is not None and cell.seeds > 1:
        text += f" ± {number(cell.spread, cell)}"
    text += RARE_MARK * bool(cell.rare) + LEFT_OUT_MARK * bool(cell.left_out)
    hints = (
        cell.sides and " minus ".join(cell.sides),
        cell.supervision,
        cell.n and f"n = {cell.n:,}",
        cell.seeds and counted(cell.seeds, "seed"),
    )
    hint = "; ".join(hint for hint in hints if hint)
    return Entry(text, "value", interval(cell, signed=signed), is_significant(cell), cell.runs, hint)
