"""ECG files to stored model inputs."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import save

from ecgclip_core.data.ecg import windows
from ecgclip_core.data.files.digest import waveform_digest
from ecgclip_core.data.files.read import read_ecg
from ecgclip_core.errors import InputError
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representation import Representation, stored_inputs
from ecgclip_core.training.examples import Windows
from orchestrator.engine.step import Data, Facts, Job, ShardedStep
from orchestrator.engine.store import Result

if TYPE_CHECKING:
    from polars import DataFrame

RECORDS_PER_SHARD = 256
RECORDS_PER_PASS = 16


def planned_windows(signal: Signal, file: str, rate_hz: float | None, units: str | None, waveform: str) -> np.ndarray:
    """[windows, 12, T] of a record, which must still have the digest that the plan holds."""
    ecg = read_ecg(file, rate_hz, units)
    if waveform_digest(ecg) != waveform:
        raise InputError(f"{file} is not the record that the study was planned with. Run the study again.")
    return windows(ecg, signal.rate_hz, signal.window_s)


@dataclass(frozen=True, eq=False, kw_only=True)
class Inputs(ShardedStep):
    kind = "inputs"
    records: Data[DataFrame]  # file, rate_hz, units, waveform. The digest is of the last
    signal: Signal
    input: Representation

    def parts(self) -> int:
        return -(-len(self.records.value) // RECORDS_PER_SHARD)

    def run_part(self, job: Job, part: int) -> None:
        stored, counts = [], []
        for records in self.records.value.slice(part * RECORDS_PER_SHARD, RECORDS_PER_SHARD).iter_slices(
            RECORDS_PER_PASS
        ):
            cut = [planned_windows(self.signal, *record) for record in records.iter_rows()]
            stored.append(stored_inputs(np.concatenate(cut), self.signal, self.input))
            counts.append(map(len, cut))
        shard = {"inputs": np.concatenate(stored), "windows": np.fromiter(chain(*counts), np.int64)}
        job.output.write(f"{part:05}.safetensors", save(shard))

    def run(self, job: Job) -> Facts:
        return {"records": len(self.records.value)}

    def reads(self) -> list[str]:
        return [self.records.value["file"][0], self.records.value["file"][-1]]

    def disk_bytes(self) -> int:
        return len(self.records.value) * self.input.stored_bytes(self.signal)

    def pace(self) -> tuple[Any, float]:
        return repr((self.signal, type(self.input).__name__)), len(self.records.value)


def stored_windows(result: Result) -> Windows:
    shards = [result.arrays(name) for name in sorted(result.manifest["files"])]
    counts = np.concatenate([shard["windows"] for shard in shards])
    return Windows([shard["inputs"] for shard in shards], np.repeat(np.arange(len(counts)), counts))
