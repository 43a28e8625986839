"""Open a cohort: list its records, read them, leave out the unusable, and refuse it if too many are."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from ecgclip_core.data.cohort import SPLITS, Cohort, Split
from ecgclip_core.data.ecg import WINDOW_SLACK
from ecgclip_core.data.listing import Listing
from ecgclip_core.data.source import Source
from ecgclip_core.data.survey import MISSING, OnRead, cache_file, looked_up, surveyed
from ecgclip_core.errors import DataAbsentError, InputError

MAX_LOST_SHARE = 0.01


def open_cohort(
    source: Source,
    data_dir: Path | None,
    *,
    rate_hz: float,
    window_s: float = 10.0,
    splits: Collection[Split] = SPLITS,
    external: bool = False,
    accept_partial: bool = False,
    cache_dir: Path | None = None,
    progress: OnRead | None = None,
) -> Cohort:
    """Signals outside `splits` are not touched. All of an `external` cohort is "test"."""
    listing = narrowed(source.listing(data_dir, rate_hz), splits, external)
    cache = cache_file(cache_dir, listing.root)
    known = looked_up(listing.records, cache)
    if not accept_partial:
        refuse_partial(source, listing, known["problem"], rate_hz)
    survey = judged(surveyed(known, cache, progress), rate_hz, window_s)
    if not accept_partial or survey["problem"].null_count() == 0:
        refuse_partial(source, listing, survey["problem"], rate_hz)
    seen = survey.filter(survey["problem"].is_null() & (listing.records["split"] != "test"))
    is_uneven = (seen["duration_s"] / window_s - WINDOW_SLACK).ceil().n_unique() > 1
    return replace(cohort_of(source, listing, survey), is_uneven=is_uneven)


def judged(survey: pl.DataFrame, rate_hz: float, window_s: float) -> pl.DataFrame:
    """Adds the problems that depend on what the model reads."""
    slow = f"it is sampled at under {rate_hz:g} Hz, and records are never upsampled"
    short = f"it is shorter than the {window_s:g} s that the model reads"
    return survey.with_columns(
        pl.coalesce(
            "problem",
            pl.when(pl.col("found_rate_hz") < rate_hz * 0.999).then(pl.lit(slow)),  # a rate may come from rounded times
            pl.when(pl.col("duration_s") < window_s * (1 - WINDOW_SLACK)).then(pl.lit(short)),
        )
    )


def cohort_of(source: Source, listing: Listing, survey: pl.DataFrame) -> Cohort:
    """`survey` has a row for each of the listing's completed records."""
    usable = survey["problem"].is_null()
    kept, records = survey.filter(usable), listing.records.filter(usable)
    return Cohort(
        name=source.name,
        title=f"Synthetic {source.title}" if listing.synthetic else source.title,
        records=records.drop("problem").with_columns(kept["waveform"]),
        excluded=listing.records.select("record", "split", reason=survey["problem"]).filter(~usable),
        tasks=listing.tasks,
        expected=len(listing.records) + sum(listing.unlisted.values()),
        synthetic=listing.synthetic,
        private=source.private,
        partial=_shortfall(listing, survey["problem"]) is not None,
        citation=listing.citation,
        mapping=listing.mapping,
        notes=listing.notes + _notes(records, kept),
        sketches=kept.select("waveform", "sketch").unique("waveform", maintain_order=True),
        patient_register=listing.patient_register,
        has_patient_ids=listing.has_patient_ids,
    )


def refuse_partial(source: Source, listing: Listing, problems: pl.Series, rate_hz: float) -> None:
    """The message is printed on the card, so it holds no path and no id."""
    shortfall = _shortfall(listing, problems)
    if shortfall is None:
        return
    scope, expected, reasons = shortfall
    lost, commonest = sum(reasons.values()), max(reasons, key=reasons.__getitem__)
    cause = "" if commonest == MISSING else f" ({reasons[commonest]:,} because {commonest})"
    remedy = listing.remedy if commonest == MISSING and listing.remedy else "List them: ecgclip data check PATH"
    go_on = f". To go on without them: --accept-partial {shlex.quote(source.name)}" if problems.null_count() else ""
    raise DataAbsentError(
        f"{source.title} lacks {lost:,} of {expected:,} {scope}records usable at {rate_hz:g} Hz{cause}, "
        f"which is more than {MAX_LOST_SHARE:.0%}. {remedy}{go_on}"
    )


def narrowed(listing: Listing, splits: Collection[Split], external: bool) -> Listing:
    if not splits or set(splits) - set(SPLITS):
        raise InputError(f"The splits to open must be some of {', '.join(SPLITS)}.")
    records, unlisted = listing.completed(), listing.unlisted
    if external:
        records, unlisted = records.with_columns(split=pl.lit("test")), {"test": sum(unlisted.values())}
    return replace(
        listing,
        has_patient_ids=listing.has_patient_ids and "patient" in listing.records.columns,
        records=records.filter(pl.col("split").is_in(list(splits))),
        unlisted={split: count for split, count in unlisted.items() if split in splits},
    )


def _shortfall(listing: Listing, problems: pl.Series) -> tuple[str, int, dict[str, int]] | None:
    """The whole cohort, or else the first split, that has lost too much: its name, its size and the reasons."""
    for scope, splits in {"": SPLITS, **{f"{split} ": (split,) for split in SPLITS}}.items():
        within = problems.filter(listing.records["split"].is_in(splits))
        unlisted = sum(listing.unlisted.get(split, 0) for split in splits)
        reasons = dict(sorted(within.drop_nulls().value_counts().iter_rows()))
        reasons[MISSING] = reasons.get(MISSING, 0) + unlisted
        if sum(reasons.values()) > MAX_LOST_SHARE * (len(within) + unlisted):
            return scope, len(within) + unlisted, reasons
    return None


def _notes(records: pl.DataFrame, kept: pl.DataFrame) -> tuple[str, ...]:
    train, validation = (records.filter(split=split)["patient"] for split in ("train", "validation"))
    counts = {
        "Validation records of patients who are also in training": validation.is_in(train.implode()).sum(),
        "Records kept with a flat lead": (kept["flat_leads"] > 0).sum(),
        "Records kept with short gaps, which were interpolated": (kept["gap_samples"] > 0).sum(),
        "Records whose samples repeat another record's": len(kept) - kept["waveform"].n_unique(),
    }
    return tuple(f"{what}: {count:,}." for what, count in counts.items() if count)
