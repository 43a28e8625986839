"""Real records for the cases. Only folds 1-8 are used."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import polars as pl

from ecgclip_core.data.files.read import read_ecg
from ecgclip_core.data.sources.ptb_xl import PtbXl
from ecgclip_core.errors import InputError


def training_records(data: Path, count: int, rate_hz: int = 100) -> pl.DataFrame:
    """The first that are present, so that a few hundred downloaded records are enough."""
    listed = PtbXl().listing(data, rate_hz).records.filter(split="train")
    present = listed.filter(pl.Series([Path(file).with_suffix(".hea").exists() for file in listed["file"]])).head(count)
    if len(present) < count:
        raise InputError(
            f"This case needs {count} training records of PTB-XL at {rate_hz} Hz, and {data} has {len(present)}."
        )
    return present


def signals_mv(records: pl.DataFrame) -> np.ndarray:
    return np.stack([read_ecg(file).signal_mv for file in records["file"]])
