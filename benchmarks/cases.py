from __future__ import annotations

import importlib
import inspect
from pathlib import Path

from benchmarks.timing import Timing, line
from ecgclip_core.errors import InputError

CASES = {
    "montage": "signals",
    "spectrogram": "signals",
    "ingest": "orchestration",
    "step": "step",
    "feed": "feeding",
    "overhead": "orchestration",
    "bootstrap": "resampling",
    "study": "orchestration",
    "sheet": "sheets",
    "generate": "answering",
    "scale": "scale",
    "checkpoint": "checkpointing",
    "gpu": "gpu",
}
ONLY_BY_NAME = ("scale", "checkpoint", "gpu")


def rows_of(case: str, data: Path | None, device: str | None, shown: bool) -> list[Timing]:
    """Each row is printed as it comes, so that a run that is cut off leaves what it had."""
    function = getattr(importlib.import_module(f"benchmarks.{CASES[case]}"), case)
    takes, rows = inspect.signature(function).parameters, []
    if "data" in takes and data is None:
        raise InputError(f"The case {case} needs PTB-XL. Give --data DIR or set ECGCLIP_DATA.")
    if device and "device" not in takes:
        raise InputError(f"The case {case} takes no --device.")
    for row in function(
        **{name: value for name, value in (("data", data), ("device", device)) if name in takes and value}
    ):
        rows.append(row)
        if shown:
            print(line(row), flush=True)
    return rows
