"""What is wrong with, or missing from, a study: notices for the top of the card, and its limitations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from orchestrator.records import StudyRecord
from reports.blocks import Block, Bullets, plain_table
from reports.findings import below_chance, short_of_baselines
from reports.notes import VALIDATION_ONLY, partial_cohort, unreviewed_mapping
from reports.selection import is_significant, lineages, measured, tables_of
from reports.wording import SYNTHETIC, counted, estimate, listed, place, sentence


def notices(study: StudyRecord) -> list[str]:
    found = [SYNTHETIC] if study.synthetic else []
    if not study.complete:
        cells = [c for t in study.tables for c in t.cells if t.role != "compute" and c.reason != "not applicable"]
        filled = sum(len(measured(table)) for table in study.tables if table.role != "compute")
        progress = f": {filled:,} of {counted(len(cells), 'cell')} hold a value" if cells else ""
        state = f"Only a part of this study was asked for, with --only {listed(study.only)}" if study.only else ""
        advice = "without --only for the rest" if study.only else "again to continue it"
        found.append(f"{state or 'This study is unfinished'}{progress}. Run its command {advice}.")
    if study.failures:
        found.append(f"{counted(len(study.failures), 'step')} failed. Limitations gives each cause.")
    if study.evaluation_split == "validation":
        found.append(VALIDATION_ONLY if study.tables else "Validation only: no score is from the test split.")
    if collapsed := [model.name for model in study.models if model.collapsed]:
        found.append(
            f"Training collapsed for {listed(collapsed)}. Such a model maps all ECGs to nearly one point, or its loss "
            "never fell: its results show a failed run, not what its recipe can do."
        )
    found += [partial_cohort(cohort) for cohort in study.cohorts if cohort.partial and not cohort.absent]
    return [*found, *study.disclosures]


def limitations(study: StudyRecord) -> list[Block]:
    own = study.card.limitations
    blocks: list[Block] = [Bullets([*_of_the_recipe(study), *own, *_of_the_results(study), *_of_the_data(study)])]
    if study.failures:
        rows = ((failure.step, failure.cause, failure.log) for failure in study.failures)
        blocks.append(
            plain_table((("Step", "label"), ("Cause", "text"), ("Log, in the store", "code")), rows, title="Failures")
        )
    return blocks


def _of_the_recipe(study: StudyRecord) -> Iterator[str]:
    yield "The models have not been validated clinically, and their scores are no diagnosis."
    if study.synthetic:
        yield "The data is synthetic. The study shows that the pipeline runs, not how well a model reads ECGs."
    elif any(one.synthetic for one in lineages(study)):
        yield "Some of these weights were trained on synthetic ECGs."
    if any(setting.source != "own" for setting in study.configuration):
        if changed := [setting.name for setting in study.configuration if setting.source in ("changed", "own")]:
            yield f"This is not the published recipe. It differs in: {listed(changed)}."
    elif study.card.reference:
        yield "These results are not those of the published recipe."
    if assumed := sum(setting.source == "assumed" for setting in study.configuration):
        yield f"The published description is silent on {counted(assumed, 'setting')}, as Configuration shows."


def _of_the_results(study: StudyRecord) -> Iterator[str]:
    cells = [cell for table in study.tables if table.role != "compute" for cell, _ in measured(table)]
    if cells and max(cell.seeds for cell in cells) <= 1:
        yield "There is one seed: intervals and p-values cover test sampling only, not how training runs vary."
    yield from short_of_baselines(study)
    for table in study.tables:
        if low := below_chance(table):
            yield f"Below chance in “{table.title}”: {listed(place(table, cell) for cell, _ in low)}."
    for table in tables_of(study, "gap"):
        gaps = [f"{place(table, c)} {estimate(c, v, signed=True)}" for c, v in measured(table) if is_significant(c)]
        if gaps:
            yield f"Performance differs significantly between subgroups: {listed(gaps)}."
        elif any(cell.p is not None for cell in table.cells):
            yield f"No gap in “{table.title}” is significant, which does not show that the subgroups fare alike."
    if rare := listed(name for cell in cells for name in cell.rare):
        yield f"These classes have under 20 positives in at least one table, where they are marked: {rare}."
    if left_out := listed(name for cell in cells for name in cell.left_out):
        yield f"These classes lack positives or negatives in at least one table, and are left out there: {left_out}."
    reasons = Counter(c.reason for t in study.tables if t.role != "compute" for c in t.cells)
    del reasons[None], reasons["not applicable"]
    if reasons:
        yield f"Cells without a value: {listed(f'{count:,} {reason}' for reason, count in reasons.items())}."


def _of_the_data(study: StudyRecord) -> Iterator[str]:
    for cohort in study.cohorts:
        if cohort.absent:
            yield f"{cohort.title} could not be used. {sentence(cohort.absent)}"
            continue
        kept = sum(cohort.kept.values())
        if (lost := cohort.expected - kept) > 0:
            yield (
                f"{cohort.title}: {lost:,} of {counted(cohort.expected, 'record')} ({lost / cohort.expected:.2%}) "
                "were missing or unusable, and are left out."
            )
        if not cohort.has_patient_ids and cohort.use == "training":
            yield (
                f"{cohort.title} names no patients, so it is split by record. A patient with several records may be in "
                "both training and test, which would make the results optimistic."
            )
        if cohort.mapping:
            yield unreviewed_mapping(cohort)
    if study.tables and study.cohorts and not any(measured(t) for t in study.tables if t.split == "external"):
        yield "No external cohort has a result, so nothing is known of other hospitals, devices or populations."
