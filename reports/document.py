"""A study as a document: the one text that both the card and the page show."""

from __future__ import annotations

from collections.abc import Mapping

from ecgclip_core.model.lineage import TrainingData
from orchestrator.records import CohortSummary, StudyRecord, Table
from reports import model_sections
from reports.authorship import Card
from reports.blocks import SECTIONS, Authored, Block, Bullets, Code, Document, FactList, Paragraph, Plot
from reports.data_section import training_data
from reports.findings import headline, table_findings
from reports.layout import results_table
from reports.limitations import limitations, notices
from reports.search_section import search_findings, trials_table
from reports.selection import lineages, tables_of


def compose(study: StudyRecord, card: Card, pictures: Mapping[str, Plot]) -> Document:
    def shown(*names: str) -> list[Block]:
        return [pictures[name] for name in names if name in pictures]

    generated: dict[str, list[Block]] = {
        "summary": [_summary(study), *shown("differences")],
        "model_details": model_sections.model_details(study, card),
        "variants": model_sections.variants(study),
        "intended_use": model_sections.intended_use(study),
        "out_of_scope": model_sections.out_of_scope(),
        "how_to_use": model_sections.how_to_use(study),
        "training_data": training_data(study),
        "preprocessing": model_sections.preprocessing(study),
        "configuration": model_sections.configuration(study),
        "results": _tables(study, [table for table in study.tables if table.role != "compute"]),
        "gallery": list(study.card.examples),
        "curves": shown("roc", "reliability", "training"),
        "search": shown("search-scores", "search-importance"),
        "compute": [*model_sections.hardware(study), *_tables(study, tables_of(study, "compute"))],
        "limitations": limitations(study),
        "reproduction": [*_provenance(study), *model_sections.all_models(study)],
        "citations": _citations(study, card),
    }
    if study.search and study.search.trials:
        generated["search"].append(trials_table(study, study.search))
    for name, text in card.sections.items():
        generated[name].insert(0, Authored(text))
    title = card.title or f"{study.card.title}: {study.name}, {study.preset} preset"
    return Document(
        title=f"{title} (synthetic data)" if study.synthetic else title,
        notices=notices(study),
        sections={name: generated[name] for name in SECTIONS if generated[name]},
    )


def _summary(study: StudyRecord) -> Block:
    sentences = [*headline(study), *(search_findings(study.search) if study.search else ())]
    if sentences:
        return Bullets(sentences)
    filled = [table.title for table in study.tables if any(cell.value is not None for cell in table.cells)]
    return Paragraph(f"There are results for: {'; '.join(filled)}." if filled else "There is no result yet.")


def _tables(study: StudyRecord, tables: list[Table]) -> list[Block]:
    blocks: list[Block] = []
    for table in tables:
        blocks.append(results_table(study, table))
        if findings := table_findings(table):
            blocks.append(Bullets(findings))
    return blocks


def _provenance(study: StudyRecord) -> list[Block]:
    pairs = [("MLflow run of the study", study.run), ("Updated", study.updated), *study.provenance.items()]
    facts = [(name, text) for name, text in pairs if text]
    blocks: list[Block] = [Code(study.command, "sh")] if study.command else []
    return [*blocks, FactList(facts)] if facts else blocks


def _citations(study: StudyRecord, card: Card) -> list[Block]:
    blocks: list[Block] = []
    if card.citation:
        is_bibtex = card.citation.lstrip().startswith("@")
        blocks += [Paragraph("To cite these models:"), Code(card.citation.strip(), "bibtex" if is_bibtex else "text")]
    cohorts = [cohort for cohort in study.cohorts if not cohort.absent]
    used: list[CohortSummary | TrainingData] = [
        *cohorts,
        *(one.trained_on for one in lineages(study) if one.trained_on),
    ]
    data = [*study.card.sources, *(line for one in used if not one.synthetic for line in one.citation.splitlines())]
    sources = [f"The method that this builds on: {study.card.reference}"] if study.card.reference else []
    sources += dict.fromkeys(f"Data: {line}" for line in data)
    return [*blocks, Bullets(sources)] if sources else blocks
