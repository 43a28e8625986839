"""Tables of results in a terminal."""

from __future__ import annotations

from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.records import StudyRecord
from reports.blocks import Entry, TextTable
from reports.escaping import one_line
from reports.layout import results_table
from reports.search_section import trials_table

_MOST_TRIALS = 10


def print_tables(study: StudyRecord, console: Console) -> None:
    """The main tables, and a search's best trials. Published values are left to the card."""
    grids = [results_table(study, table) for table in study.tables if table.printed]
    if study.search and study.search.trials:
        trials = trials_table(study, study.search)
        if len(trials.rows) > _MOST_TRIALS:
            title = f"The best {_MOST_TRIALS} of {len(trials.rows):,} trials"
            trials = replace(trials, rows=trials.rows[:_MOST_TRIALS], title=title)
        grids.append(trials)
    for grid in grids:
        console.print()
        console.print(Text(one_line(grid.title) + " (synthetic data)" * study.synthetic, "bold"))
        console.print(_table(grid))
        for note in grid.notes:
            if not note.startswith("Published"):
                console.print(Text(one_line(note), "dim"))


def _table(grid: TextTable) -> Table:
    # Labels share one column, one above the other, so that four metrics with their intervals fit 80 characters.
    labels = [index for index, header in enumerate(grid.headers) if header.style == "label"]
    others = [index for index, header in enumerate(grid.headers) if header.style not in ("label", "published")]
    separator = "\n" if len(labels) > 1 or len(others) > 2 else " "
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column(Text(" / ".join(grid.headers[index].text for index in labels)), overflow="fold")
    for index in others:
        header = grid.headers[index]
        table.add_column(
            Text(one_line(header.text)), justify="left" if header.style == "text" else "right", overflow="fold"
        )
    for row in grid.rows:
        label = Text("\n  ".join(one_line(row[index].text) for index in labels))
        table.add_row(label, *(_entry(row[index], separator) for index in others))
    return table


def _entry(entry: Entry, separator: str) -> Text:
    style = "bold" if entry.strong else "dim" if entry.style == "absent" else ""
    return Text.assemble((one_line(entry.text), style), (entry.interval and separator + entry.interval, "dim"))
