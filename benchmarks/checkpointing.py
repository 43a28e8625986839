"""What checkpoints cost a model of the published size. Its weights are random, so it needs no download."""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks import untrained_models
from benchmarks.miniatures import PHRASES, contrastive
from benchmarks.timing import Timing
from ecgclip_core.allocator import keep_freed_memory
from ecgclip_core.recipe import Recipe
from ecgclip_core.training.checkpoints import Checkpoints
from ecgclip_core.training.loop import Progress, fit
from ecgclip_core.training.state import TrainingState
from orchestrator.engine.folder import Folder


class _EnoughError(Exception):
    pass


class _Counted(Checkpoints):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.waits_s: list[float] = []

    def save(self, state: TrainingState) -> None:
        started = time.perf_counter()
        super().save(state)
        self.waits_s.append(time.perf_counter() - started)


def published_size(folder: Path, device: str, batch_size: int) -> Recipe:
    bert = untrained_models.bert(folder / "bert-base", " ".join(PHRASES).split(), vocab_size=28_996)
    training = {"train.device": "cpu" if device == "cpu" else "gpu", "train.workers": 1, "train.batch_size": batch_size}
    return Recipe().changed({"text.name": bert, "encoder.pretrained": False} | training)


def checkpoint_costs(recipe: Recipe, device: str, examples: int, count: int, every_s: float | None) -> Timing:
    """Trains until `count` checkpoints are written. The ratio is all time over that for which training waited."""
    seen: list[Progress] = []
    with tempfile.TemporaryDirectory() as folder:
        checkpoints, task = _Counted(Folder.at(folder), every_s), contrastive(recipe, examples)

        def watch(progress: Progress) -> None:
            if progress.epoch_ended and len(checkpoints.waits_s) >= count:
                seen.append(progress)
                raise _EnoughError

        with contextlib.suppress(_EnoughError):
            fit(task, recipe.train.changed({"epochs": 10_000}), torch.device(device), checkpoints, watch)
        size = max(Folder.at(folder).sizes().values())
    seconds, waited_s, fed_s = (
        sum(epoch[name] for epoch in seen[0].history) for name in ("seconds", "checkpoint_seconds", "data_wait_seconds")
    )
    note = (
        f"{waited_s / seconds:.2%} of training waited for checkpoints and best weights, and {fed_s / seconds:.2%} for "
        f"data; checkpoints of {size / 1e9:.1f} GB held it for {', '.join(f'{wait:.2f}' for wait in checkpoints.waits_s)} s; "
        f"by default the next would follow after {checkpoints.interval_s:.0f} s"
    )
    return {"case": "checkpoint", "ratio": seconds / waited_s, "seconds": seconds, "note": note}


def checkpoint() -> Iterator[Timing]:
    """As far as the third, at the default interval, on one core."""
    keep_freed_memory()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        yield checkpoint_costs(published_size(Path(folder), "cpu", 8), "cpu", 160, 3, None)
