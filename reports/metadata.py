"""The card's YAML header, as the Hugging Face Hub reads it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import yaml

from orchestrator.records import StudyRecord, Table
from reports.authorship import Card
from reports.escaping import one_line
from reports.selection import cohort_of, measured, tables_of
from reports.wording import METRICS

# The Hub refuses an identifier that it does not know. Any licence can be given as "other", with its name.
_HUB_LICENCES = re.compile(
    r"mit|apache-2\.0|bsd-[23]-clause|(gpl-[23]|[al]gpl-3|mpl-2|cc0-1)\.0|cc-by(-nc)?(-sa|-nd)?-4\.0"
    r"|odc-by|odbl|openrail|isc|unlicense|other"
)
_TASKS = {
    "zero_shot": ("zero-shot-classification", "Zero-shot ECG classification"),
    "external": ("zero-shot-classification", "Zero-shot ECG classification"),
    "probe": ("feature-extraction", "Linear probe on ECG embeddings"),
}


def front_matter(study: StudyRecord, card: Card, title: str) -> str:
    header: dict[str, Any] = {}
    if card.licence:
        name = re.sub(r"[^a-z0-9.]+", "-", card.licence.lower()).strip("-") or "other"
        header = {"license": name} if _HUB_LICENCES.fullmatch(name) else {"license": "other", "license_name": name}
    method = [] if study.account else ["clip", "contrastive-learning"]
    header["tags"] = ["ecg", *method, "ecgclip", *(["synthetic"] if study.synthetic else [])]
    if results := [result for table in tables_of(study, *_TASKS) for result in _results(study, table)]:
        header["metrics"] = list(dict.fromkeys(metric["type"] for result in results for metric in result["metrics"]))
        header["model-index"] = [{"name": one_line(title), "results": results}]
    return f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True, width=1000)}---\n"


def _results(study: StudyRecord, table: Table) -> Iterator[dict[str, Any]]:
    cohort = cohort_of(study, table)
    foreign = {model.column for model in study.models if model.origin == "scores"}  # not this card's models
    cells = [(cell, value) for cell, value in measured(table) if cell.column not in foreign]
    if cohort is None or not cells:
        return
    if study.synthetic or cohort.synthetic:
        dataset = {"type": "synthetic", "name": f"Synthetic ECGs ({cohort.use} cohort)"}
    else:
        dataset = {"type": one_line(cohort.name), "name": one_line(cohort.title) + " (partial)" * cohort.partial}
    task, task_name = _TASKS[table.role]
    yield {
        "task": {"type": task, "name": task_name},
        "dataset": dataset | {"split": "test" if table.role == "external" else study.evaluation_split},
        "metrics": [
            {
                "type": "roc_auc" if cell.metric == "auroc" else cell.metric,
                "name": one_line(f"{METRICS[cell.metric]}, {cell.row} ({cell.column})")
                + (f", mean of {cell.seeds} seeds" if cell.seeds > 1 else ""),
                "value": round(value, 4),
            }
            for cell, value in cells
        ],
    }
