"""What a source knows of its records before any signal is read."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from ecgclip_core.data.cohort import Split

SYNTHETIC_MARKER = "synthetic.json"
REGENERATE = "Write it again: ecgclip data generate DIR"
SEXES = {"m": "male", "male": "male", "man": "male", "f": "female", "female": "female", "woman": "female"}
MAX_AGE = 130
OVER_89 = 300  # PTB-XL's mark, which copies of it keep
SPLIT_PERCENT: dict[Split, int] = {"train": 80, "validation": 10, "test": 10}


@dataclass(frozen=True, eq=False)
class Listing:
    """`records` has the columns of `Cohort.records` but `waveform`. Only `record`, `file` and labels are required.

    An optional `problem` column holds the reason, with no id in it, why a record is known to be unusable.
    """

    root: Path  # the folder or manifest that the records were found by
    records: pl.DataFrame
    tasks: dict[str, tuple[str, ...]]
    unlisted: dict[Split, int] = field(default_factory=dict)  # records of the whole cohort that `records` lacks
    remedy: str = ""  # a sentence on how to get missing records
    synthetic: bool = False
    citation: str = ""
    mapping: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unmapped: dict[str, int] = field(default_factory=dict)  # code -> records, for codes that no table knows
    notes: tuple[str, ...] = ()
    patient_register: str = ""
    has_patient_ids: bool = True  # it turns false where `records` names no patients

    def completed(self) -> pl.DataFrame:
        """`records`, with the defaults of the columns left out, and impossible ages as unknown."""
        defaults = {
            "patient": pl.col("record"),
            "rate_hz": pl.lit(None, pl.Float64),
            "units": pl.lit(None, pl.String),
            "report": pl.lit(""),
            "age": pl.lit(None, pl.Float64),
            "sex": pl.lit(None, pl.String),
            "scored": pl.lit(True),
            "problem": pl.lit(None, pl.String),
        }
        records = self.records.with_columns(
            value.alias(name) for name, value in defaults.items() if name not in self.records.columns
        )
        age = pl.col("age").replace(OVER_89, 90)
        records = records.with_columns(pl.when(age.is_between(0, MAX_AGE)).then(age))
        return records if "split" in records.columns else records.with_columns(split_by_patient(records["patient"]))


def split_by_patient(patients: Iterable[str]) -> pl.Series:
    """Each patient's split follows from their id alone, so adding records moves nobody."""
    splits = [split for split, percent in SPLIT_PERCENT.items() for _ in range(percent)]
    draws = (int.from_bytes(hashlib.sha256(patient.encode()).digest()[:8]) % 100 for patient in patients)
    return pl.Series("split", [splits[draw] for draw in draws], dtype=pl.String)


def spread_over_splits(count: int) -> dict[Split, int]:
    """Where records that are not at hand would fall, so that each split of half a download is short too."""
    shares = {split: count * percent // 100 for split, percent in SPLIT_PERCENT.items()}
    return shares | {"test": shares["test"] + count - sum(shares.values())}


def list_column(name: str, lists: Iterable[Sequence[str]]) -> pl.Series:
    # Through JSON, because polars takes ten times as long over Python's lists.
    return pl.Series(name, [json.dumps(items) for items in lists], pl.String).str.json_decode(pl.List(pl.String))


def generated_sizes(folder: Path) -> dict[Split, int] | None:
    """The sizes that a generated cohort states for its splits; None for real data."""
    marker = folder / SYNTHETIC_MARKER
    return json.loads(marker.read_text())["records"] if marker.exists() else None
