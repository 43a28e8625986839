"""Records as a Ray Dataset. Ray Data fuses the stages, so a block is read, transformed and written in one task."""

from __future__ import annotations

import base64
import contextlib
import pickle
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from orchestrator.cluster.causes import step_error
from orchestrator.engine.outcome import StepError
from orchestrator.engine.provenance import hardware
from orchestrator.engine.shipment import unpacked
from orchestrator.engine.step import Batch, Stages

if TYPE_CHECKING:
    from polars import DataFrame
    from pyarrow import Table

_MARK = "ecgclip-step-error:"


def blocks_of(rows: DataFrame, size: int) -> list[Table]:
    """Each in memory of its own: a slice would be pickled with its whole table."""
    import polars as pl

    numbered = rows.with_columns(row=pl.int_range(pl.len()))
    return [block[list(range(len(block)))].to_arrow() for block in numbered.iter_slices(size)]


@lru_cache(maxsize=4)
def _opened(stages: bytes) -> Stages:
    return unpacked(stages)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Ray Data keeps only the text of a stage's error, so the explained error travels in it."""
    try:
        yield
    except Exception as error:
        raise RuntimeError(_MARK + base64.b64encode(pickle.dumps(step_error(error))).decode()) from None


def step_error_in(text: str) -> StepError | None:
    found = re.search(f"{_MARK}([\\w+/=]+)", text)
    return pickle.loads(base64.b64decode(found[1])) if found else None


def read(records: Table, stages: bytes) -> Iterator[Batch]:
    with _explained():
        yield from _opened(stages).read(records.to_pydict())


def transform(batch: Batch, stages: bytes) -> Batch:
    with _explained():
        return _opened(stages).transform(batch)


def write(batch: Batch, stages: bytes) -> Batch:
    with _explained():
        _opened(stages).write(batch)
    return {"block_end": [int(batch["row"][-1])], "hardware": [hardware("cpu")]}


def written(blocks: list[Table], stages: bytes, workers: int, memory: int) -> Any:
    """A Dataset with a row for each batch that has been written."""
    import ray.data

    options = {"fn_args": (stages,), "compute": ray.data.TaskPoolStrategy(size=workers), "batch_size": None}
    options |= {
        "max_retries": 3,
        "memory": memory or None,
    }  # by default, a task that kills its worker is tried for ever
    dataset = ray.data.from_blocks(blocks).map_batches(read, batch_format="pyarrow", **options)
    return dataset.map_batches(transform, **options).map_batches(write, **options)
