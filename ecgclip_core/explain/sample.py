"""The ECGs that get reports."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import polars as pl

from ecgclip_core.data.cohort import Cohort, Split
from ecgclip_core.data.given_scores import comparable
from ecgclip_core.data.sources.ptb_xl import without_label_tail
from ecgclip_core.data.tables import read_table
from ecgclip_core.errors import InputError
from ecgclip_core.explain.recipe import ExplainRecipe


def _translations(path: Path) -> pl.DataFrame:
    aliases = {"ecg_id": "record", "id": "record", "report": "english", "translation": "english"}
    table = read_table(path.expanduser(), ["record", "english"], aliases)
    english = pl.Series("english", map(without_label_tail, table["english"]), pl.String)
    table = table.select(english, key=comparable(pl.col("record"))).filter(pl.col("english") != "").unique()
    if len(repeated := table.filter(pl.col("key").is_duplicated())):
        raise InputError(f"{path} has several translations for the record {repeated['key'].min()!s}. Keep one.")
    return table


def sample_of(recipe: ExplainRecipe, cohort: Cohort, split: Split) -> pl.DataFrame:
    """A larger sample holds a smaller one, so its replies are reused."""
    records = cohort.split(split)
    records = records[np.random.default_rng(0).permutation(len(records))].filter("scored", pl.col("report") != "")
    if recipe.translations:
        keyed = records.with_columns(key=comparable(pl.col("record")))
        records = keyed.join(_translations(recipe.translations), "key", maintain_order="left")
    if len(records) < 4:
        within = " and a row in the file of translations" * bool(recipe.translations)
        raise InputError(
            f"Only {len(records)} {split} records of {cohort.title} have labels, a report{within}. Four are needed."
        )
    return records.head(recipe.ecgs)
