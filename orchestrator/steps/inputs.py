"""ECG files to stored model inputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import save

from ecgclip_core.data.ecg import windows
from ecgclip_core.data.files.digest import waveform_digest
from ecgclip_core.data.files.read import read_ecg
from ecgclip_core.errors import InputError
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representation import Representation, stored_inputs
from ecgclip_core.training.examples import Windows, repeated_windows
from orchestrator.engine.folder import Folder
from orchestrator.engine.step import Batch, Data, DatasetStep, Job, Stages
from orchestrator.engine.store import Result
from orchestrator.steps.sizes import worker_bytes

if TYPE_CHECKING:
    from polars import DataFrame

RECORDS_PER_PASS = 16
BATCH_BYTES = 64 << 20  # a block under this is one batch, which Ray Data hands to the next stage without a copy
FILE_COLUMNS = {"file": str, "rate_hz": float, "units": str, "waveform": str}


def planned_windows(signal: Signal, file: str, rate_hz: float | None, units: str | None, waveform: str) -> np.ndarray:
    """[windows, 12, T] of a record, which must still have the digest that the plan holds."""
    ecg = read_ecg(file, rate_hz, units)
    if waveform_digest(ecg) != waveform:
        raise InputError(f"{file} is not the record that the study was planned with. Run the study again.")
    return windows(ecg, signal.rate_hz, signal.window_s)


def read_windows(signal: Signal, records: Batch) -> Iterator[Batch]:
    """A row for each window: its record's `row`, its number in the record, how many the record has, and the signal."""
    rows, cut, size = list[int](), list[np.ndarray](), 0
    for row, *file in zip(*(records[name] for name in ("row", *FILE_COLUMNS)), strict=True):
        rows.append(row)
        cut.append(planned_windows(signal, *file))
        size += cut[-1].nbytes
        if row == records["row"][-1] or (size > BATCH_BYTES and (row + 1) % RECORDS_PER_PASS == 0):
            counts = [len(record) for record in cut]
            yield {
                "row": np.repeat(rows, counts),
                "window": np.concatenate([np.arange(count) for count in counts]),
                "windows": np.repeat(counts, counts),
                "signal_mv": np.concatenate(cut),
            }
            rows, cut, size = [], [], 0


def computed_inputs(signal: Signal, representation: Representation, batch: Batch) -> Batch:
    """In passes that follow from the rows, so that no bit depends on where Ray Data has cut the batches."""
    passes = np.split(batch["signal_mv"], np.flatnonzero(np.diff(batch["row"] // RECORDS_PER_PASS)) + 1)
    inputs = np.concatenate([stored_inputs(windows_mv, signal, representation) for windows_mv in passes])
    return {name: column for name, column in batch.items() if name != "signal_mv"} | {"inputs": inputs}


def write_shard(folder: Folder, batch: Batch) -> None:
    """A long record may run on into the next shard. Its count stands in the one where it starts."""
    shard = {"inputs": np.ascontiguousarray(batch["inputs"]), "windows": batch["windows"][batch["window"] == 0]}
    folder.write(f"{batch['row'][0]:09}-{batch['window'][0]:06}.safetensors", save(shard))


def stored_windows(result: Result) -> Windows:
    shards = [result.arrays(name) for name in sorted(result.manifest["files"])]
    counts = np.concatenate([np.zeros(0, np.int64), *(shard["windows"] for shard in shards)])
    found = Windows([shard["inputs"] for shard in shards], np.repeat(np.arange(len(counts)), counts))
    if (len(counts), found.starts[-1]) != (result.facts["records"], len(found)):
        raise InputError(
            f"The shards of {result.manifest['label']} hold {len(counts):,} of {result.facts['records']:,} records. "
            f"Make them again: --force {result.manifest['id']}"
        )
    return found


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardsStep(DatasetStep):
    """Its result is shards of windows, which training memory-maps."""

    kind = "inputs"
    records: Data[DataFrame]

    def rows(self) -> DataFrame:
        return self.records.value

    def windows(self, job: Job) -> Windows:
        """For a step that has this one as an input. A rehearsal gets the first few records, over and over."""
        if not job.rehearsal:
            return stored_windows(job.results[self])
        stages, first = self.stages(job), self.rows().head(RECORDS_PER_PASS).with_row_index("row")
        sample = np.concatenate(
            [stages.transform(one)["inputs"] for one in stages.read(first.to_dict(as_series=False))]
        )
        owners = np.repeat(np.arange(len(self.rows())), round(len(sample) / len(first)))
        return repeated_windows(sample, owners)

    def memory_bytes(self) -> int:
        return worker_bytes()


@dataclass(frozen=True, eq=False, kw_only=True)
class Inputs(ShardsStep):
    """Its records have the columns file, rate_hz, units and waveform. Their digest is of the last."""

    signal: Signal
    input: Representation

    def stages(self, job: Job) -> Stages:
        return Stages(
            partial(read_windows, self.signal),
            partial(computed_inputs, self.signal, self.input),
            partial(write_shard, job.output),
        )

    def reads(self) -> list[str]:
        return [self.records.value["file"][0], self.records.value["file"][-1]]

    def disk_bytes(self) -> int:
        return len(self.records.value) * self.input.stored_bytes(self.signal)

    def pace(self) -> tuple[Any, float]:
        return repr((self.signal, type(self.input).__name__)), len(self.records.value)
