"""The sections of a study that describes itself, in place of those about ECG-CLIP."""

from __future__ import annotations

from orchestrator.records import Account, StudyRecord, Table
from reports.authorship import Card
from reports.blocks import Block, Code, Paragraph
from reports.findings import difference_summary, table_findings
from reports.model_sections import study_facts
from reports.selection import measured
from reports.wording import METRICS, estimate, listed, place


def account_sections(study: StudyRecord, account: Account, card: Card) -> dict[str, list[Block]]:
    return {
        "model_details": [study_facts(study, card, account.methods)],
        "intended_use": [Paragraph("Research on how language models use an ECG, and on how to measure that.")],
        "how_to_use": [Paragraph("In the folder that “ecgclip export” writes:"), Code(account.usage, "sh")]
        if account.usage
        else [],
        "gallery": list(account.exhibits),
    }


def table_summary(table: Table) -> list[str]:
    if table.role == "gain":
        return table_findings(table)
    if table.role == "difference":
        return difference_summary(table)
    values = [f"{place(table, cell)} {estimate(cell, value)}" for cell, value in measured(table, table.metrics[0])]
    return [f"{table.title} ({METRICS[table.metrics[0]]}): {listed(values, 6)}."] if values else []
