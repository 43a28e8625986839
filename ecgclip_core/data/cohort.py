"""A cohort that has been opened and checked: the usable records, their labels, and what was left out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SUPERCLASSES = ("NORM", "MI", "STTC", "CD", "HYP")
MAIN_TASK = "superclass"


@dataclass(frozen=True, eq=False)
class Cohort:
    """`records` has one row for each usable record, in an order that does not depend on where the files are.

    | Column | Holds |
    |---|---|
    | `record`, `patient` | Ids, as text |
    | `split` | A `Split`. All of an external cohort is "test" |
    | `file`, `rate_hz`, `units` | The arguments of `read_ecg`: an absolute path, and nulls where the file says |
    | `waveform` | A digest of the samples |
    | `report` | The report, or "" |
    | `age`, `sex` | Years; "male" or "female"; null where unknown |
    | `scored` | False for a record that may be trained on but is left out of scoring |
    | `labels:TASK` | The record's classes, for each key of `tasks` |
    | any other | The source's own columns, each usable as a subgroup |
    """

    name: str  # as in `--accept-partial NAME`
    title: str
    records: pl.DataFrame
    excluded: pl.DataFrame  # record, split, reason
    tasks: dict[str, tuple[str, ...]]  # the classes that the cohort annotates; any other is "not assessed"
    expected: int  # the size of the whole cohort in the splits that were opened, present or not
    synthetic: bool = False
    private: bool = False
    partial: bool = False  # accepted although more than 1% is missing or unusable
    citation: str = ""
    mapping: dict[str, tuple[str, ...]] = field(default_factory=dict)  # class -> SNOMED CT codes, where mapped
    notes: tuple[str, ...] = ()  # sentences for the card: flat leads, gaps, caveats. They never hold an id
    sketches: pl.DataFrame = field(default_factory=pl.DataFrame)  # waveform, sketch: to find a record at another rate
    patient_register: str = ""  # cohorts that name the same register mean the same person by the same patient id
    has_patient_ids: bool = True  # without them, each record counts as a patient
    is_uneven: bool = False  # its records give different numbers of windows

    def label_sets(self) -> dict[str, tuple[str, ...]]:
        """The tasks that models are scored on."""
        return {task: classes for task, classes in self.tasks.items() if task != "strict" and classes}

    def split(self, split: Split) -> pl.DataFrame:
        return self.records.filter(pl.col("split") == split)


def label_matrix(records: pl.DataFrame, task: str, classes: tuple[str, ...]) -> np.ndarray:
    """[records, classes] booleans."""
    held = pl.col(f"labels:{task}")
    return records.select(held.list.contains(name).alias(name) for name in classes).to_numpy()
