"""The core's training loop on memory-mapped montages, without Ray."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.data import signals_mv, training_records
from benchmarks.timing import Timing, timed
from ecgclip_core.model.clip import Clip
from ecgclip_core.model.spec import Text
from ecgclip_core.model.text_tower import new_text_tower
from ecgclip_core.recipe import Recipe
from ecgclip_core.signal.representation import stored_inputs
from ecgclip_core.training.contrastive import ContrastiveTask, Pairs
from ecgclip_core.training.examples import Windows
from ecgclip_core.training.loop import fit
from sweeps.presets import CPU

# The faster the model, the harder it is to feed, so this is a small one.
SMALL = Recipe(encoder=CPU.recipe.encoder, text=Text(name=None), embedding_size=128).changed(
    {"train.device": "cpu", "train.workers": 1, "train.epochs": 2, "train.batch_size": 128}
)


def feed(data: Path, recipe: Recipe = SMALL, count: int = 1024) -> Iterator[Timing]:
    """The ratio is time spent training over time spent waiting for a batch."""
    records, spec = training_records(data, count), recipe.spec()
    captions = recipe.captions(records["report"].to_list())
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/inputs.npy", stored_inputs(signals_mv(records), spec.signal, spec.input))
        inputs = np.load(f"{folder}/inputs.npy", mmap_mode="r")
        train, validation = (Pairs(Windows([inputs[:n]], np.arange(n)), captions[:n]) for n in (count, 16))
        text = new_text_tower(spec.text)
        clip = Clip(spec, text.width, pretrained=False)
        clip.text_tower = text
        run = timed(
            lambda: fit(ContrastiveTask(clip, recipe.loss, train, validation), recipe.train, torch.device("cpu"))
        )
    last = run.value.history[-1]
    share = last["data_wait_seconds"] / last["seconds"]
    note = f"{share:.2%} of training is spent waiting; {recipe.train.resolved_precision()}, last loss {last['train_loss']:.2f}"
    yield {
        "case": "feed",
        "ratio": 1 / share,
        "waiting": share,
        "seconds": last["seconds"],
        "peak_mib": run.peak_mib,
        "note": note,
    }
