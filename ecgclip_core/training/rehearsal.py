"""A few real steps of a task, to learn whether it fits and how long it will take."""

from __future__ import annotations

import math
import time

import numpy as np
import torch

from ecgclip_core.training.loop import Task, across_workers, epoch_order, train_step
from ecgclip_core.training.settings import Training
from ecgclip_core.training.state import new_state
from ecgclip_core.training.workers import from_every_worker, rank_and_count

MOST_STEPS = 8
ENOUGH_S = 10


def rehearse(task: Task, training: Training, device: torch.device) -> dict[str, float]:
    """The seconds of one step and of all. The first step is slow, and does not count."""
    state = new_state(task.model, training, device)
    for group in state.optimizer.param_groups:
        group["lr"] = 0.0  # a rate that diverges fails its own model later, not the study now
    model, order, seconds = across_workers(task.model).train(), epoch_order(task, training, 0), list[float]()
    for step in range(MOST_STEPS):
        started = time.perf_counter()
        loss = train_step(model, task.batch(order[step % len(order)], device), state, training).item()
        seconds.append(max(from_every_worker(time.perf_counter() - started)))
        if not math.isfinite(loss):
            raise ArithmeticError(f"The loss is {loss} before any training. Try train.precision=bf16 or fp32.")
        if device.type == "cuda" and step == 0:
            torch.cuda.reset_peak_memory_stats(device)  # cuDNN has tried algorithms with as much memory as it found
        if step and sum(seconds) > ENOUGH_S:
            break
    step_s = float(np.median(seconds[1:]))
    return {"step_seconds": step_s, "seconds": step_s * training.schedule(task.size, rank_and_count()[1])[2]}
