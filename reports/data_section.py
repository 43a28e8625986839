"""The cohorts: who was counted, who was left out, and where the labels come from."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.records import CohortSummary, StudyRecord
from reports.blocks import Block, Bullets, Heading, Paragraph, Style, plain_table
from reports.wording import counted, listed, sentence


def training_data(study: StudyRecord) -> list[Block]:
    return [block for cohort in study.cohorts for block in _cohort(study, cohort)]


def _cohort(study: StudyRecord, cohort: CohortSummary) -> Iterator[Block]:
    marks = ["used for training" if cohort.use == "training" else "external validation only"]
    marks += [mark for mark in ("synthetic", "private", "partial") if getattr(cohort, mark)]
    yield Heading(f"{cohort.title} ({', '.join(marks)})")
    if cohort.absent:
        yield Paragraph(f"Not used. {sentence(cohort.absent)}")
        return
    if cohort.kept:
        counts = {"Usable records": cohort.kept, "Scored": cohort.scored}
        counts |= {"Patients scored": cohort.patients} if cohort.has_patient_ids else {}
        yield plain_table(
            (("Split", "label"), *((name, "number") for name in counts)),
            ((split, *(_count(count.get(split)) for count in counts.values())) for split in cohort.kept),
        )
    if remarks := [*_left_out(cohort), *cohort.notes]:
        yield Bullets(remarks)
    if classes := list(cohort.positives | cohort.mapping):
        split = "" if cohort.use == "external" else f" in the {study.evaluation_split} split"
        columns: list[tuple[str, Style]] = [("Class", "label"), (f"Positives{split}", "number")]
        rows = [[name, _count(cohort.positives.get(name))] for name in classes]
        if cohort.mapping:
            columns.append(("SNOMED CT codes (not clinically reviewed)", "text"))
            rows = [[*row, ", ".join(cohort.mapping.get(row[0], ()))] for row in rows]
        yield plain_table(columns, rows)


def _count(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def _left_out(cohort: CohortSummary) -> Iterator[str]:
    excluded = sum(cohort.exclusions.values())
    if excluded:
        reasons = listed(f"{reason} ({count:,})" for reason, count in cohort.exclusions.items())
        yield f"Excluded, {excluded:,} of {counted(cohort.expected, 'record')}: {reasons}."
    if cohort.excluded and not cohort.private:
        verb = "include" if excluded > len(cohort.excluded) else "are"
        yield f"The excluded records {verb}: {listed(cohort.excluded, None)}."
    if cohort.is_uneven and cohort.use == "training":
        yield "Its records differ in length. In training each record weighs the same, however many windows it has."
    if unscored := sum(cohort.kept[split] - scored for split, scored in cohort.scored.items() if split in cohort.kept):
        yield f"Usable but left out of scoring: {counted(unscored, 'record')}."
