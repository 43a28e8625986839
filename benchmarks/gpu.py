"""Everything that runs on CUDA. It needs neither Ray nor MLflow."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.feeding import feed
from benchmarks.signals import montage
from benchmarks.step import TEXT, bench, our_steps, step
from benchmarks.timing import Row, timed
from ecgclip_core.errors import InputError
from ecgclip_core.recipe import Recipe
from ecgclip_core.training.contrastive import BatchLoss

PAIRS_IN_THE_STUDY = 10 * 50 * 17_418  # models x epochs x training records


def utilisation(data: Path, device: str = "cuda", size: int = 128, side: int = 8192) -> Row:
    """The ratio is the step's arithmetic over that of a large matrix product, which stands for the card's peak."""
    ours = bench(data, size, device, "fp16" if device == "cuda" else "fp32")
    timing = our_steps(ours, 10 if device == "cuda" else 1)[0]
    with FlopCounterMode(display=False) as counter:
        BatchLoss(ours.clip, ours.recipe.loss)(ours.batch).backward()
    matrix = torch.randn(side, side, device=device, dtype=torch.float16 if device == "cuda" else torch.float32)
    peak = 2 * side**3 / timed(lambda: (matrix @ matrix)[0, 0].item(), 10).seconds
    reached, hours = counter.get_total_flops() / timing.seconds, PAIRS_IN_THE_STUDY / size * timing.seconds / 3600
    note = f"{reached / 1e12:.2f} of {peak / 1e12:.2f} TFLOP/s; ten models at this pace would take {hours:.1f} device-hours"
    return {
        "case": "utilisation",
        "ratio": reached / peak,
        "seconds": timing.seconds,
        "peak_mib": timing.peak_mib,
        "note": note,
    }


def gpu(data: Path) -> Iterator[Row]:
    if not torch.cuda.is_available():
        raise InputError("PyTorch sees no CUDA device, so the gpu case cannot run.")
    yield from montage(data, "cuda")
    yield from step(data, "cuda")
    yield from feed(
        data, Recipe().changed(TEXT | {"train.workers": 1, "train.epochs": 2, "train.batch_size": 128}), "cuda"
    )
    yield utilisation(data)
