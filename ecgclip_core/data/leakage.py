"""Stop a study whose training data holds a patient or a waveform that it would be tested on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from ecgclip_core.data.cohort import Cohort
from ecgclip_core.data.sketch import SKETCH_BYTES
from ecgclip_core.errors import InputError

SAME_WAVEFORM_COSINE = 0.985  # docs/data.md gives the margins on both sides
# Two sketches at that cosine differ in any one coordinate by 0.02 (standard deviation), so farther ones are skipped.
_REACH = 0.08
_BLOCK = 256
_OTHER_PEOPLE = " If equal ids are different people, give the ids of one manifest a prefix."


def refuse_leaks(training: Cohort, others: Sequence[Cohort] = ()) -> None:
    """Train and validation records against the cohort's own test records and all of `others`. No id is quoted."""
    for other in (None, *others):
        leaks = find_leaks(training, other)
        if leaks.is_empty():
            continue
        counts = leaks.group_by("shared").agg(pl.col("test_record").n_unique()).sort("shared").rows()
        found = " and ".join(f"{count:,} with the same {shared}" for shared, count in counts)
        where, paths = ("Its test split", "PATH") if other is None else (other.title, "PATH OTHER_PATH")
        advice = _OTHER_PEOPLE if other and other.private and "patient" in leaks["shared"] else ""
        raise InputError(
            f"{training.title} leaks into testing. {where} has records that training would see: {found}. "
            f"Keep each on one side.{advice} List them: ecgclip data check {paths}"
        )


def find_leaks(training: Cohort, other: Cohort | None = None) -> pl.DataFrame:
    """`shared` ("patient" or "waveform"), `test_record`, and one `training_record` that shares it."""
    columns = ("record", "patient", "waveform")
    seen = training.records.filter(pl.col("split") != "test").select(columns)
    tested = (training.split("test") if other is None else other.records).select(columns)
    same_ids = other is None or training.patient_register == other.patient_register != ""
    pairs = [
        tested.join(seen.unique(key, keep="first"), on=key).select(
            shared=pl.lit(key), test_record="record", training_record="record_right"
        )
        for key in (("patient", "waveform") if same_ids else ("waveform",))
    ]
    seen, tested = _sketched(seen, training), _sketched(tested, other or training)
    test_rows, seen_rows = _near(_directions(tested), _directions(seen))
    alike = pl.DataFrame({"test_record": tested["record"][test_rows], "training_record": seen["record"][seen_rows]})
    pairs.append(alike.select(pl.lit("waveform").alias("shared"), pl.all()))
    return pl.concat(pairs).unique(["shared", "test_record"], keep="first").sort("shared", "test_record")


def _sketched(records: pl.DataFrame, cohort: Cohort) -> pl.DataFrame:
    if cohort.sketches.is_empty():
        return records.clear().with_columns(sketch=pl.lit(b""))
    return records.join(cohort.sketches, on="waveform", maintain_order="left")


def _directions(records: pl.DataFrame) -> np.ndarray:
    sketches = (
        np.frombuffer(b"".join(records["sketch"].to_list()), np.int8).reshape(-1, SKETCH_BYTES).astype(np.float32)
    )
    return sketches / np.maximum(np.linalg.norm(sketches, axis=1, keepdims=True), 1)


def _near(queries: np.ndarray, known: np.ndarray) -> tuple[list[int], list[int]]:
    """The rows of `queries` that have a match in `known`, and the rows that they match."""
    query_order, known_order = np.argsort(queries[:, 0]), np.argsort(known[:, 0])
    known = known[known_order]
    keys = known[:, 0].copy()
    query_rows: list[int] = []
    known_rows: list[int] = []
    for start in range(0, len(queries), _BLOCK):
        rows = query_order[start : start + _BLOCK]
        low, high = np.searchsorted(keys, [queries[rows[0], 0] - _REACH, queries[rows[-1], 0] + _REACH])
        if low < high:
            cosines = queries[rows] @ known[low:high].T
            matched = cosines.max(axis=1) >= SAME_WAVEFORM_COSINE
            query_rows += rows[matched].tolist()
            known_rows += known_order[low + cosines[matched].argmax(axis=1)].tolist()
    return query_rows, known_rows
