"""What must be read with a table. The notes stand alone, as a table is often copied out of its report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator

from orchestrator.records import Cell, CohortSummary, StudyRecord, Table
from reports.selection import ALPHA, by_cohort, is_paired, measured
from reports.wording import SYNTHETIC, counted, listed, place, sentence

RARE_MARK = "†"
LEFT_OUT_MARK = "‡"
VALIDATION_ONLY = (
    "The numbers are from the validation split only, and are optimistic where it chose checkpoints and thresholds."
)
_MOST_NOTES_OF_A_KIND = 8


def table_notes(study: StudyRecord, table: Table) -> tuple[str, ...]:
    notes = [SYNTHETIC] if study.synthetic else []
    if table.role != "compute" and measured(table):
        notes += [*_method(study, table), *_caveats(study, table), *_supervision(table), *_classes(table)]
    notes += [*table.notes, *_published(study, table)]
    notes += _by_text(
        table, lambda cell: cell.detail and f"{(cell.reason or 'note').capitalize()} (%s): {sentence(cell.detail)}"
    )
    return tuple(dict.fromkeys(notes))


def _method(study: StudyRecord, table: Table) -> Iterator[str]:
    cells = [cell for cell, _ in measured(table)]
    if table.split == "validation":
        yield VALIDATION_ONLY
    groups = by_cohort(study, table)
    sources = [(table.source, cells)] if table.source else [(cohort.title, own) for cohort, own in groups]

    def scored(source: str, own: list[Cell]) -> str:
        size, *others = {cell.n for cell in own}
        count = f"{counted(size, table.unit)} of " if size and not others and table.role != "gap" else ""
        where = f" ({_where(table, own)})" if len(sources) > 1 else ""
        return f"{count}{'' if table.split == 'external' else f'the {table.split} split of '}{source}{where}"

    yield f"Preset {study.preset}{', scored on ' * bool(sources)}{'; '.join(scored(*one) for one in sources)}."
    seeds = max(cell.seeds for cell in cells)
    if any(cell.low is not None for cell in cells):
        covers = (
            f"Values are means over {seeds} seeds (± their standard deviation); intervals include that variation."
            if seeds > 1
            else "With one seed they cover test sampling only."
        )
        unit = listed("patients" if cohort.has_patient_ids else "records" for cohort, _ in groups).replace(", ", " or ")
        yield f"Brackets hold 95% intervals from {study.resamples:,} resamples{unit and ' of '}{unit}. {covers}"
    trained = {model.run for model in study.models if model.origin == "trained"}
    yield from _by_text(
        table,
        lambda c: f"Only {c.seeds} of {study.seeds} seeds (%s)." * (0 < c.seeds < study.seeds and trained >= {*c.runs}),
    )
    if is_paired(table) and (tests := sum(cell.p is not None for cell in cells)):
        yield (
            f"p is after Holm's correction within this table ({counted(tests, 'test')}), and bold marks p < {ALPHA}. "
            "Intervals are not corrected."
        )


def partial_cohort(cohort: CohortSummary) -> str:
    return (
        f"{cohort.title} is partial: {sum(cohort.kept.values()):,} of {counted(cohort.expected, 'record')} were used. "
        "Its results are not those of the whole cohort."
    )


def unreviewed_mapping(cohort: CohortSummary) -> str:
    return f"The labels of {cohort.title} come from a mapping of codes that is not clinically reviewed."


def _caveats(study: StudyRecord, table: Table) -> Iterator[str]:
    for cohort, _ in by_cohort(study, table):
        if cohort.partial:
            yield partial_cohort(cohort)
        if cohort.mapping:
            yield unreviewed_mapping(cohort)
    collapsed = {model.run for model in study.models if model.collapsed}
    yield from _by_text(table, lambda cell: "Training collapsed (%s)." if collapsed.intersection(cell.runs) else "")


def _supervision(table: Table) -> Iterator[str]:
    groups = _grouped(table, lambda cell: cell.supervision if cell.value is not None else "")
    if len(groups) == 1 and all(cell.supervision for cell, _ in measured(table)):
        yield f"Supervision: {next(iter(groups))}."
    elif groups:
        parts = (f"{supervision} ({_where(table, cells, most=None)})" for supervision, cells in groups.items())
        yield f"Supervision: {'; '.join(parts)}."


def _classes(table: Table) -> Iterator[str]:
    def rare(cell: Cell) -> str:
        if cell.positives is not None and cell.rare:
            return f"{RARE_MARK} Under 20 positives, so the value is uncertain (%s)."
        return f"{RARE_MARK} Classes with under 20 positives (%s): {listed(cell.rare, None)}." if cell.rare else ""

    def left_out(cell: Cell) -> str:
        names = listed(cell.left_out, None)
        return names and f"{LEFT_OUT_MARK} Left out for lack of positives or negatives (%s): {names}."

    yield from _by_text(table, rare)
    yield from _by_text(table, left_out)


def _published(study: StudyRecord, table: Table) -> Iterator[str]:
    metrics = {cell.metric for cell in table.cells if cell.published is not None}
    if not metrics:
        return
    note = study.card.published_note
    if study.synthetic:
        note += " They are not comparable with results on synthetic data."
    if "f1" in metrics:
        note += " Published F1 rests on unknown thresholds and is not comparable."
    yield note


def _grouped(table: Table, text_of: Callable[[Cell], str]) -> dict[str, list[Cell]]:
    groups = defaultdict(list)
    for cell in table.cells:
        if text := text_of(cell):
            groups[text].append(cell)
    return groups


def _by_text(table: Table, text_of: Callable[[Cell], str]) -> list[str]:
    """One note for each distinct text, with the cells that it is about in place of its first `%s`."""
    notes = [text.replace("%s", _where(table, cells), 1) for text, cells in _grouped(table, text_of).items()]
    if (more := len(notes) - _MOST_NOTES_OF_A_KIND) > 1:
        return [*notes[:_MOST_NOTES_OF_A_KIND], f"cells.csv holds {more:,} more notes of this kind."]
    return notes


def _where(table: Table, cells: list[Cell], most: int | None = 12) -> str:
    """The fewest names that cover the cells: whole columns, else whole rows, else single cells."""
    chosen = {(cell.row, cell.column) for cell in cells}
    others = {(cell.row, cell.column) for cell in table.cells if cell.reason != "not applicable"} - chosen
    if not others and len(table.rows) > 1:
        return "every row"
    if len(table.columns) > 1 and not {column for _, column in chosen} & {column for _, column in others}:
        return listed((cell.column for cell in cells), most)
    split_rows = {row for row, _ in others}
    return listed((place(table, cell) if cell.row in split_rows else cell.row for cell in cells), most)
