"""Sentences that follow from the numbers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from orchestrator.records import Cell, StudyRecord, Table
from reports.selection import is_paired, is_significant, measured, tables_of
from reports.wording import counted, estimate, listed, number, p_clause, place

CHANCE = 0.5
_MOST_SENTENCES = 12


def headline(study: StudyRecord) -> list[str]:
    """The first row of each prompts' and probes' table, any shortfall, and what the study marks as its findings."""
    sentences = []
    for table in tables_of(study, "zero_shot", "probe"):
        first = [(cell, value) for cell, value in measured(table, "auroc") if cell.row == table.rows[0]]
        for supervision in dict.fromkeys(cell.supervision for cell, _ in first):
            scores = listed(f"{c.column} {estimate(c, value)}" for c, value in first if c.supervision == supervision)
            sentences.append(
                f"{table.title}, {table.rows[0]}, macro AUROC on the {table.split} split: {scores}"
                + (f" ({supervision})." if supervision else ".")
            )
    sentences += short_of_baselines(study)
    return sentences + [text for table in study.tables if table.headline for text in _summary(table)]


def _summary(table: Table) -> list[str]:
    if table.role == "gain":
        return table_findings(table)
    if is_paired(table):
        return _difference_summary(table)
    if table.role == "per_class":
        return [f"{table.title}: {text}" for text in _chance(table)]
    cells = measured(table, table.metrics[0])
    values = listed((f"{place(table, cell)} {estimate(cell, value)}" for cell, value in cells), 6)
    return [f"{table.title} ({cells[0][0].title}): {values}."] if cells else []


def short_of_baselines(study: StudyRecord) -> list[str]:
    values = {(t.key, c.row, c.column, c.metric): (c, value) for t in study.tables for c, value in measured(t)}
    below = defaultdict(list)
    for table in study.tables:
        for cell, value in measured(table):
            for baseline, bar in filter(None, (values.get((*address, cell.metric)) for address in cell.baselines)):
                if value < bar:
                    start = f"{table.title}, {cell.row}: {cell.title} is below the baseline “{baseline.row}”"
                    below[f"{start}, {estimate(baseline, bar)}"].append(
                        f"{cell.column} {estimate(cell, value)}{_overlap(cell, baseline)}"
                    )
    return [f"{start}, for {listed(cells)}." for start, cells in below.items()]


def _overlap(cell: Cell, baseline: Cell) -> str:
    if cell.high is None or baseline.low is None:
        return ""
    return " (the intervals overlap)" if cell.high >= baseline.low else " (the intervals do not overlap)"


def below_chance(table: Table) -> list[tuple[Cell, float]]:
    if is_paired(table) or table.role == "baseline":
        return []
    return [(cell, value) for cell, value in measured(table, "auroc") if value < CHANCE]


def table_findings(table: Table) -> list[str]:
    sentences = list((_gains if table.role == "gain" else _differences if is_paired(table) else _chance)(table))
    if (more := len(sentences) - _MOST_SENTENCES) > 1:
        return [*sentences[:_MOST_SENTENCES], f"The table holds {more:,} more such results."]
    return sentences


def _chance(table: Table) -> Iterator[str]:
    groups = defaultdict(list)
    for cell, value in below_chance(table):
        side = "excludes" if cell.high is not None and cell.high < CHANCE else "includes"
        verdict = "" if cell.high is None else f", with an interval that {side} {CHANCE}"
        groups[verdict].append(f"{place(table, cell)} {estimate(cell, value)}")
    for verdict, cells in sorted(groups.items()):
        yield f"AUROC is below chance{verdict}, for {listed(cells)}."


def _differences(table: Table) -> Iterator[str]:
    tested = [(cell, value, cell.p) for cell, value in measured(table) if cell.p is not None]
    # Significant ones first, so that a long table's cut falls among the others.
    for cell, value, p in sorted(tested, key=lambda test: not is_significant(test[0])):
        first, second = cell.sides or ("the first side", "the second")
        metric = cell.title
        # The sides usually repeat the row or the column, and then the label would say nothing more.
        labels = [label for label in (cell.row, cell.column) if not _repeats(label, first, second)]
        where = f"{' / '.join(labels)}: " if labels else ""
        evidence = f"{estimate(cell, value, signed=True)}, {p_clause(p)}"
        if is_significant(cell):
            direction = "higher" if value > 0 else "lower"
            yield f"{where}{metric} is significantly {direction} for {first} than for {second} ({evidence})."
        else:
            uncorrected = cell.low is not None and cell.high is not None and (cell.low > 0 or cell.high < 0)
            caveat = ", although the uncorrected interval excludes zero" if uncorrected else ""
            yield f"{where}{first} and {second} do not differ significantly in {metric} ({evidence}){caveat}."


def _gains(table: Table) -> Iterator[str]:
    """Whether each model uses the ECG, by the table's first column."""
    for cell, value in measured(table):
        if cell.column == table.columns[0] and cell.sides and cell.p is not None:
            evidence = (
                f"its {cell.title.replace('Acc', 'acc')} with the real ECG, minus that of its best control "
                f"({cell.sides[1].lower()}), is {estimate(cell, value, signed=True)}, {p_clause(cell.p)}"
            )
            verdict = "shows no gain from the ECG"
            if cell.low is not None and cell.low > 0:
                verdict = "uses the ECG" if is_significant(cell) else "seems to use the ECG, short of significance"
            yield f"On {table.source}, “{cell.row}” {verdict}: {evidence}."


def _repeats(label: str, first: str, second: str) -> bool:
    return label == f"{first} - {second}" or label in (*first.split(" / "), *second.split(" / "))


def _difference_summary(table: Table) -> list[str]:
    """A short table's findings, or a count of a long one's."""
    tested = [(cell, value) for cell, value in measured(table) if cell.p is not None]
    if len(tested) <= 2:
        return table_findings(table)
    found = [
        f"{c.row} / {c.column}{f', {c.title}' * (len(table.metrics) > 1)} ({number(value, c, signed=True)})"
        for c, value in tested
        if is_significant(c)
    ]
    tests = counted(len(tested), "gap" if table.role == "gap" else "difference")
    if not found:
        return [f"{table.title}: none of {tests} is significant after Holm's correction."]
    verb = "is" if len(found) == 1 else "are"
    return [f"{table.title}: {len(found):,} of {tests} {verb} significant after Holm's correction: {listed(found, 6)}."]
