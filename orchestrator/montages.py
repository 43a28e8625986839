"""A cohort's montages as a Ray Dataset, for a user's own pipeline. It shares a study's read and transform stages."""

from __future__ import annotations

import atexit
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ecgclip_core.data.cohort import SPLITS, Split
from ecgclip_core.data.opening import open_cohort
from ecgclip_core.data.source import Source, source_at
from ecgclip_core.errors import DataAbsentError, InputError
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representation import Representation
from orchestrator.cluster.datasets import blocks_of
from orchestrator.cluster.session import connect, prepare_environment, snapshot
from orchestrator.engine.step import Batch
from orchestrator.engine.store import Store
from orchestrator.steps.inputs import FILE_COLUMNS, Inputs, computed_inputs, read_windows

if TYPE_CHECKING:
    from pyarrow import Table
    from ray.data import Dataset


def _montages(signal: Signal, representation: Representation, batch: Batch) -> Batch:
    import torch

    computed = computed_inputs(signal, representation, batch)
    montage = representation.decode(torch.from_numpy(computed["inputs"])).numpy()
    return {"record": computed["record"], "window": computed["window"], "montage": montage}


def _read(signal: Signal, records: Table) -> Iterator[Batch]:
    columns = records.to_pydict()
    for batch in read_windows(signal, columns):
        yield batch | {"record": np.array(columns["record"], object)[batch["row"] - columns["row"][0]]}


def montages(
    cohort: Source | str | Path,
    input: Representation,
    split: Split | None = "train",
    *,
    data: str | Path | None = None,
    signal: Signal | None = None,
    accept_partial: bool = False,
) -> Dataset:
    """A row for each window of each usable record: `record`, `window` and `montage`, which is what an encoder is given.

    `cohort` is a source, found under `data` or ECGCLIP_DATA, or the path of one. `split=None` takes all records.
    Unless Ray is initialised, this connects to RAY_ADDRESS or starts a private cluster, which lasts until Python exits.
    """
    if split is not None and split not in SPLITS:
        raise InputError(f'There is no split "{split}". Choose {", ".join(SPLITS)}, or None for all records.')
    for name, value, kinds, example in (
        ("cohort", cohort, (Source, str, Path), "a source such as PtbXl(), or a path"),
        ("input", input, Representation, "a representation such as Scalogram()"),
        ("signal", signal, (Signal, type(None)), "settings such as Signal(rate_hz=500)"),
    ):
        if not isinstance(value, kinds):
            raise InputError(f"The {name} must be {example}, not {value!r}.")
    signal, data = signal or Signal(), data or os.environ.get("ECGCLIP_DATA")
    input.check(signal)
    store = Store()
    try:
        records = open_cohort(
            cohort if isinstance(cohort, Source) else source_at(Path(cohort)),
            Path(data).expanduser().absolute() if data else None,
            rate_hz=signal.rate_hz,
            window_s=signal.window_s,
            splits=[split] if split else SPLITS,
            accept_partial=accept_partial,
            cache_dir=store.local / "cache" if store.exists else None,
        ).records
    except DataAbsentError as error:  # it advises the command line's flags
        text = re.sub("--accept-partial .+", "accept_partial=True", str(error))
        raise DataAbsentError(text.replace("--data DIR", "data=DIR").replace("--data", "data")) from None
    if records.is_empty():
        raise InputError(
            f"The cohort has no usable records in the split {split}. `ecgclip data check` shows its splits."
        )
    if "ray" not in sys.modules:
        prepare_environment()
    import ray.data

    if not ray.is_initialized():
        scratch = tempfile.TemporaryDirectory(prefix="ecgclip-", ignore_cleanup_errors=True)
        atexit.register(scratch.cleanup)
        connect(snapshot(Path(scratch.name, "code")), Path(scratch.name))
    blocks = ray.data.from_blocks(blocks_of(records.select("record", *FILE_COLUMNS), Inputs.rows_per_block))
    windows = blocks.map_batches(partial(_read, signal), batch_size=None, batch_format="pyarrow")
    return windows.map_batches(partial(_montages, signal, input), batch_size=None)
