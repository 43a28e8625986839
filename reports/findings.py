"""Sentences that follow from the numbers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from orchestrator.records import Cell, StudyRecord, Table
from reports.selection import is_paired, is_significant, measured, tables_of
from reports.wording import METRICS, counted, estimate, listed, number, p_clause, place

CHANCE = 0.5
_MOST_SENTENCES = 12


def headline(study: StudyRecord) -> list[str]:
    """The first row of each zero-shot and probe table, and where the models fall short of a baseline or of chance."""
    sentences = []
    for table in tables_of(study, "zero_shot", "probe"):
        first = [(cell, value) for cell, value in measured(table, "auroc") if cell.row == table.rows[0]]
        if first:
            scores = listed(f"{cell.column} {estimate(cell, value)}" for cell, value in first)
            supervision = listed(cell.supervision for cell, _ in first if cell.supervision)
            sentences.append(
                f"{table.title}, {table.rows[0]}, macro AUROC on the {study.evaluation_split} split: {scores}"
                + (f" ({supervision})." if supervision else ".")
            )
    sentences += short_of_baselines(study)
    return sentences + [f"{t.title}: {text}" for t in tables_of(study, "per_class")[:1] for text in _chance(t)]


def short_of_baselines(study: StudyRecord) -> list[str]:
    sentences = []
    for role, prefix, metric in (
        ("zero_shot", "Age and sex", "auroc"),
        ("zero_shot", "Always yes", "f1"),
        ("probe", "Untrained", "auroc"),
    ):
        baselines = [
            (cell, value)
            for table in tables_of(study, "baseline")
            for cell, value in measured(table, metric)
            if cell.row.startswith(prefix)
        ]
        for table in tables_of(study, role):
            for baseline, bar in baselines:
                below = [
                    f"{cell.column} {estimate(cell, value)}{_overlap(cell, baseline)}"
                    for cell, value in measured(table, metric)
                    if cell.row == baseline.column and value < bar and (role != "probe" or cell.column in baseline.row)
                ]
                if below:
                    sentences.append(
                        f"{table.title}, {baseline.column}: {METRICS[metric]} is below the baseline "
                        f"“{baseline.row}”, {estimate(baseline, bar)}, for {listed(below)}."
                    )
    return sentences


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
        metric = METRICS[cell.metric]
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
                f"its {METRICS[cell.metric].replace('Acc', 'acc')} with the real ECG, minus that of its best control "
                f"({cell.sides[1].lower()}), is {estimate(cell, value, signed=True)}, {p_clause(cell.p)}"
            )
            verdict = "shows no gain from the ECG"
            if cell.low is not None and cell.low > 0:
                verdict = "uses the ECG" if is_significant(cell) else "seems to use the ECG, short of significance"
            yield f"On {table.source}, “{cell.row}” {verdict}: {evidence}."


def _repeats(label: str, first: str, second: str) -> bool:
    return label == f"{first} - {second}" or label in (*first.split(" / "), *second.split(" / "))


def difference_summary(table: Table) -> list[str]:
    """A short table's findings, or a count of a long one's."""
    tested = [(cell, value) for cell, value in measured(table) if cell.p is not None]
    if len(tested) <= 2:
        return table_findings(table)
    found = [f"{place(table, c)} ({number(value, c.metric, signed=True)})" for c, value in tested if is_significant(c)]
    tests = counted(len(tested), "gap" if table.role == "gap" else "difference")
    if not found:
        return [f"{table.title}: none of {tests} is significant after Holm's correction."]
    verb = "is" if len(found) == 1 else "are"
    return [f"{table.title}: {len(found):,} of {tests} {verb} significant after Holm's correction: {listed(found, 6)}."]
