"""Reads another model's per-record scores."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import polars as pl

from ecgclip_core.data.cohort import MAIN_TASK, Cohort
from ecgclip_core.data.tables import read_table, to_numbers
from ecgclip_core.errors import InputError

Arrays = dict[str, np.ndarray]  # by task


def score_column(task: str, name: str) -> str:
    """NORM and STTC are both a superclass and a subclass, so other tasks' columns are named as in `subclass:AMI`."""
    return name if task == MAIN_TASK else f"{task}:{name}"


def comparable(ids: pl.Expr) -> pl.Expr:
    """Spreadsheets drop leading zeros and add ".0"."""
    return ids.str.replace(r"^0*(\d+)([.,]0+)?$", "$1")


def given_scores(file: Path, cohort: Cohort, records: pl.DataFrame, *, own: bool) -> dict[str, np.ndarray] | None:
    """[records, classes] for each task that the file has, or None if it has none of these records.

    Rows belong to the cohort that a `cohort` column names; without one, to the training cohort (`own`).
    """
    table = read_table(file, ["record"], {"ecg_id": "record", "id": "record"})
    if "cohort" in table.columns:
        table = table.filter(pl.col("cohort").str.to_lowercase() == cohort.name.lower())
    elif not own:
        return None
    table = table.with_columns(comparable(pl.col("record")), found=True)
    if table["record"].is_duplicated().any():
        raise InputError(
            f"{file} has several rows for the record {table.filter(pl.col('record').is_duplicated())['record'][0]}."
        )
    joined = records.select(comparable(pl.col("record")), "scored").join(table, "record", "left", maintain_order="left")
    scored, missing = records["scored"].to_numpy(), joined.filter(pl.col("scored") & pl.col("found").is_null())
    if len(missing) == scored.sum():
        return None
    if len(missing):
        raise InputError(
            f"{file} lacks {len(missing):,} of {scored.sum():,} records of a split, such as {missing['record'][0]}."
        )

    of_task = {}
    for task, classes in cohort.label_sets().items():
        columns = [re.sub(r"[\s-]+", "_", score_column(task, name).casefold()) for name in classes]
        absent = [
            score_column(task, name)
            for name, column in zip(classes, columns, strict=True)
            if column not in table.columns
        ]
        if absent and (task == MAIN_TASK or len(absent) < len(classes)):
            raise InputError(f"{file} lacks the columns {', '.join(absent)}. It needs one for each class.")
        if not absent:
            cells = joined.select(columns).fill_null("").to_numpy()
            scores = to_numbers(cells.ravel().tolist(), str(file)).reshape(cells.shape)
            if not np.isfinite(scores[scored]).all():
                raise InputError(f"{file} has an empty or infinite score. Every class of every record needs a number.")
            of_task[task] = np.nan_to_num(scores)
    return of_task


def on_one_scale(target: Arrays, validation: Arrays | None) -> tuple[Arrays, Arrays | None]:
    """Logits if there are validation scores to calibrate on, else values in 0-1. Either way the ranks stay."""
    every = [scores for split in (target, validation or {}) for scores in split.values()]
    probabilities = all(scores.min() >= 0 and scores.max() <= 1 for scores in every)
    if validation and probabilities:
        first, second = (
            {task: np.log((p + 1e-12) / (1 - p + 1e-12)) for task, p in split.items()} for split in (target, validation)
        )
        return first, second
    if not validation and not probabilities:
        return {task: 0.5 + scores / (2 * np.abs(scores).max()) for task, scores in target.items()}, None
    return target, validation
