"""An account of a cohort for its owner. It names records, so it is for the terminal and never for a report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from ecgclip_core.data.cohort import SPLITS, SUPERCLASSES, Cohort, label_matrix
from ecgclip_core.data.leakage import find_leaks
from ecgclip_core.data.opening import cohort_of, judged, narrowed, refuse_partial
from ecgclip_core.data.source import Source
from ecgclip_core.data.survey import OnRead, looked_up, surveyed
from ecgclip_core.errors import DataAbsentError


def inspect_cohorts(
    sources: Sequence[Source], rate_hz: float, window_s: float, progress: OnRead | None = None
) -> list[dict[str, Any]]:
    """JSON values. Every record is read afresh. Leaks are sought within each cohort and between each two."""
    inspected = [_inspect(source, rate_hz, window_s, progress) for source in sources]
    for cohort, account in inspected:
        account["leaks"] = [
            leak | {"trained_on": of_training["path"]}
            for training, of_training in inspected
            for leak in find_leaks(training, None if training is cohort else cohort).to_dicts()
        ]
    return [account for _, account in inspected]


def _inspect(source: Source, rate_hz: float, window_s: float, progress: OnRead | None) -> tuple[Cohort, dict[str, Any]]:
    listing = narrowed(source.listing(None, rate_hz), SPLITS, external=False)
    survey = judged(surveyed(looked_up(listing.records, None), None, progress), rate_hz, window_s)
    cohort = cohort_of(source, listing, survey)
    kept = survey.filter(pl.col("problem").is_null())
    try:
        refuse_partial(source, listing, survey["problem"], rate_hz)
        shortfall = None
    except DataAbsentError as error:
        shortfall = str(error)

    records = cohort.records
    groups: dict[str, pl.DataFrame] = {split: cohort.split(split) for split in SPLITS}
    if records.schema.get("fold") == pl.Int64:
        groups = {f"fold {fold}": records.filter(fold=fold) for fold in sorted(set(records["fold"]))} | groups
    lengths_s = kept["duration_s"]
    return cohort, {
        "name": cohort.name,
        "title": cohort.title,
        "path": str(listing.root),
        "synthetic": cohort.synthetic,
        "expected": cohort.expected,
        "total": len(listing.records),
        "kept": len(records),
        "excluded": len(cohort.excluded),
        "shortfall": shortfall,
        "groups": {name: _counts(group, cohort) for name, group in (groups | {"all": records}).items() if len(group)},
        "not_assessed": [name for name in SUPERCLASSES if name not in cohort.tasks.get("superclass", ())],
        "rates_hz": {f"{rate:g}": count for rate, count in sorted(kept["found_rate_hz"].value_counts().rows())},
        "lengths_s": {"shortest": lengths_s.min(), "median": lengths_s.median(), "longest": lengths_s.max()},
        "unmapped_codes": listing.unmapped,
        "notes": list(cohort.notes),
        "unusable": cohort.excluded.to_dicts(),
    }


def _counts(records: pl.DataFrame, cohort: Cohort) -> dict[str, Any]:
    scored = records.filter("scored")
    return {
        "records": len(records),
        "patients": records["patient"].n_unique(),
        "scored": len(scored),
        "classes": {
            task: dict(zip(classes, label_matrix(scored, task, classes).sum(axis=0).tolist(), strict=True))
            for task, classes in cohort.tasks.items()
        },
    }
