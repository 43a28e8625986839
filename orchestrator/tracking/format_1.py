"""Brings a study's record from format 1 to format 2, which holds as values what format 1 left to be read from names."""

from __future__ import annotations

from typing import Any

from ecgclip_core.model.supervision import ON_REPORTS
from ecgclip_core.redaction import remember
from orchestrator.studies.clip import prose

_AXES = {"zero_shot": "Task", "probe": "Task", "baseline": "Baseline", "per_class": "Class", "ablation": "Recipe"}
_AXES |= {"subgroup": "Subgroup", "external": "Class", "difference": "Comparison", "gap": "Gap", "compute": "Model"}
_BARS = {
    ("zero_shot", "auroc"): "Age and sex",
    ("zero_shot", "f1"): "Always yes",
    ("probe", "auroc"): "Untrained {} tower, probe",
}


def _card(record: dict[str, Any]) -> dict[str, Any]:
    if account := record["account"]:
        reference, *sources = account["sources"]
        own = {"reference": reference, "sources": sources, "facts": account["methods"], "examples": account["exhibits"]}
        return account | own | {"usage_language": "sh", "use": "Research on how language models use an ECG."}
    released = [model for model in record["models"] if model["release"] and model["status"] == "finished"]
    return prose.CARD.model_dump() | {
        "usage": prose.usage(released[0]["release"], released[0]["representation"]) if released else "",
        "prompts": record["prompts"],
        "limitations": [prose.ON_REPORTS, prose.VALIDATION_LABELS] if record["tables"] else [],
    }


def _cohort(record: dict[str, Any], table: dict[str, Any]) -> dict[str, Any] | None:
    """None where the record leaves a doubt."""
    for cohort in sorted(record["cohorts"], key=lambda cohort: -len(cohort["title"])):
        if cohort["use"] == "external" and table["key"].startswith("external-") and cohort["title"] in table["title"]:
            return cohort
    training = [cohort for cohort in record["cohorts"] if cohort["use"] == "training" and not cohort["absent"]]
    is_known = table["role"] in ("zero_shot", "probe", "baseline") or len({cohort["name"] for cohort in training}) == 1
    return training[0] if training and is_known and table["role"] != "external" else None


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    has_reference = any(setting["source"] != "assumed" for setting in record["configuration"])
    for setting in record["configuration"]:
        remember(setting["name"], setting["value"])  # it may be a secret or a path
        setting["source"] = setting["source"] if has_reference else "own"
    for at, cohort in enumerate(record["cohorts"]):
        cohort["key"] = str(at)
    for table in record["tables"]:
        role, cohort = table["role"], _cohort(record, table)
        is_external = role == "external" or (cohort is not None and cohort["use"] == "external")
        table["split"] = "external" if is_external else table["split"] or record["evaluation_split"]
        table["axes"] = table["axes"] or (_AXES[role], "Task" if role == "baseline" else "Model")
        table["printed"] = table["headline"] or role in ("zero_shot", "ablation")
        table["headline"] |= not record["account"] and (role in ("difference", "gap") or table["key"] == "per-class")
        for cell in table["cells"]:
            bar = _BARS.get((role, cell["metric"]))
            cell["baselines"] = [("baselines", bar.format(cell["column"]), cell["row"])] if bar else []
            cell["reads_labels"] = {ON_REPORTS.words: False}.get(
                cell["supervision"], "label-" in cell["supervision"] or None
            )
            cell["cohort"] = cohort["key"] if cohort else ""
    return record | {"card": _card(record), "format": 2}
