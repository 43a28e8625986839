from __future__ import annotations

import importlib
from pathlib import Path

from benchmarks.timing import Row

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
    "gpu": "gpu",
}


def rows_of(case: str, data: Path) -> list[Row]:
    return list(getattr(importlib.import_module(f"benchmarks.{CASES[case]}"), case)(data))
