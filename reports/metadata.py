"""The card's YAML header, as the Hugging Face Hub reads it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import yaml

from orchestrator.records import Cell, StudyRecord, Table
from reports.authorship import Card
from reports.escaping import one_line
from reports.selection import by_cohort, tables_of

# The Hub refuses an identifier that it does not know. Any licence can be given as "other", with its name.
_HUB_LICENCES = re.compile(
    r"mit|apache-2\.0|bsd-[23]-clause|(gpl-[23]|[al]gpl-3|mpl-2|cc0-1)\.0|cc-by(-nc)?(-sa|-nd)?-4\.0"
    r"|odc-by|odbl|openrail|isc|unlicense|other"
)
_ROLES = ("zero_shot", "external", "probe")


def front_matter(study: StudyRecord, card: Card, title: str) -> str:
    header: dict[str, Any] = {}
    if card.licence:
        name = re.sub(r"[^a-z0-9.]+", "-", card.licence.lower()).strip("-") or "other"
        header = {"license": name} if _HUB_LICENCES.fullmatch(name) else {"license": "other", "license_name": name}
    header["tags"] = ["ecg", *study.card.tags, "ecgclip", *(["synthetic"] if study.synthetic else [])]
    if results := [result for table in tables_of(study, *_ROLES) for result in _results(study, table)]:
        header["metrics"] = list(dict.fromkeys(metric["type"] for result in results for metric in result["metrics"]))
        header["model-index"] = [{"name": one_line(title), "results": results}]
    return f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True, width=1000)}---\n"


def _task(table: Table, cell: Cell) -> tuple[str, str]:
    if table.role == "probe":
        return "feature-extraction", "Linear probe on ECG embeddings"
    if cell.reads_labels is False:
        return "zero-shot-classification", "Zero-shot ECG classification"
    return "other", "ECG classification by prompts"


def _results(study: StudyRecord, table: Table) -> Iterator[dict[str, Any]]:
    foreign = {model.run for model in study.models if model.origin == "scores"}  # not this card's models
    for cohort, cells in by_cohort(study, table):
        dataset = {"type": one_line(cohort.name), "name": one_line(cohort.title) + " (partial)" * cohort.partial}
        if study.synthetic:
            place = study.cohorts.index(cohort) + 1
            dataset = {"type": "synthetic", "name": f"Synthetic ECGs (cohort {place}, {cohort.use})"}
        own = [cell for cell in cells if foreign.isdisjoint(cell.runs)]
        for task in dict.fromkeys(_task(table, cell) for cell in own):
            yield {
                "task": dict(zip(("type", "name"), task, strict=True)),
                "dataset": dataset | {"split": "test" if table.split == "external" else table.split},
                "metrics": [
                    {
                        "type": "roc_auc" if cell.metric == "auroc" else cell.metric,
                        "name": one_line(f"{cell.title}, {cell.row} ({cell.column})")
                        + (f", mean of {cell.seeds} seeds" if cell.seeds > 1 else ""),
                        "value": round(cell.value or 0, 4),
                    }
                    for cell in own
                    if _task(table, cell) == task
                ],
            }
