"""The one training loop. It runs in one process, or in each process of a torch.distributed group."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from ecgclip_core.training.checkpoints import Shelf, TrainingState, restore_checkpoint, save_checkpoint
from ecgclip_core.training.settings import Training
from ecgclip_core.training.workers import from_every_worker, rank_and_count, share_buffers

HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


class Task(Protocol):
    model: torch.nn.Module  # called with a batch, it returns the loss
    size: int  # training examples

    def batch(self, indices: np.ndarray, random: np.random.Generator) -> Any:
        """This worker's part of one step."""

    def validate(self) -> dict[str, float]:
        """Equal on every worker. The epoch with the highest "score" is kept."""


@dataclass(frozen=True)
class Progress:
    share: float
    history: list[dict[str, float]]
    epoch_ended: bool


class DivergedError(ArithmeticError):
    pass


def learning_rate(training: Training, step: int, steps: int) -> float:
    """A linear warm-up, then half a cosine."""
    warmup = round(training.warmup * steps)
    if step < warmup:
        return training.learning_rate * (step + 1) / warmup
    return training.learning_rate * (1 + math.cos(math.pi * (step - warmup) / max(steps - warmup, 1))) / 2


def new_state(model: torch.nn.Module, training: Training, device: torch.device) -> TrainingState:
    model.to(device)
    if training.gradient_checkpointing:
        for module in model.modules():
            if callable(enable := getattr(module, "set_grad_checkpointing", None)):
                enable()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": training.weight_decay},
        {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    scaler = torch.amp.GradScaler(device.type, enabled=training.resolved_precision() == "fp16")
    return TrainingState(model, torch.optim.AdamW(groups, training.learning_rate, fused=True), scaler)


def train_step(
    model: torch.nn.Module, batch: Any, state: TrainingState, training: Training, device: torch.device
) -> float:
    half = HALF_TYPES.get(training.resolved_precision())
    with torch.autocast(device.type, half, enabled=half is not None):
        loss = model(batch)
    state.optimizer.zero_grad()
    state.scaler.scale(loss).backward()
    state.scaler.step(state.optimizer)
    state.scaler.update()
    return loss.item()


def _batches(task: Task, training: Training, epoch: int, batch_size: int) -> Iterator[Any]:
    """Order and crops follow from the seed and the epoch. The next batch is read while this one trains."""
    rank, count = rank_and_count()
    order = np.random.default_rng([training.seed, epoch]).permutation(task.size)
    steps = order[: task.size - task.size % batch_size].reshape(-1, count, batch_size // count)[:, rank]
    random = np.random.default_rng([training.seed, epoch, rank + 1])
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(task.batch, steps[0], random)
        for indices in steps[1:]:
            ready, ahead = ahead, reader.submit(task.batch, indices, random)
            yield ready.result()
        yield ahead.result()


def fit(
    task: Task,
    training: Training,
    device: torch.device,
    shelf: Shelf | None = None,
    watch: Callable[[Progress], None] = lambda progress: None,
) -> TrainingState:
    """Trains `task.model`, resuming from `shelf`, and leaves the best epoch's weights in it."""
    rank, count = rank_and_count()
    state = new_state(task.model, training, device)
    if shelf:
        restore_checkpoint(state, shelf)
        if len(set(from_every_worker(len(state.history)))) > 1:
            raise OSError("The workers see different checkpoints. The store must be the same on every node.")
    model = (
        DistributedDataParallel(task.model, broadcast_buffers=False, gradient_as_bucket_view=True)
        if count > 1
        else task.model
    )
    batch_size = min(training.batch_size, task.size - task.size % count)
    steps_per_epoch = task.size // batch_size
    steps = steps_per_epoch * training.epochs

    for epoch in range(len(state.history), training.epochs):
        # Dropout follows from these three, so a checkpoint needs no random state.
        torch.manual_seed(int(np.random.SeedSequence([training.seed, epoch, rank]).generate_state(1)[0]))
        model.train()
        started = idle_since = time.perf_counter()
        losses, waited_s = [], 0.0
        for step, batch in enumerate(_batches(task, training, epoch, batch_size), epoch * steps_per_epoch):
            waited_s += time.perf_counter() - idle_since
            for group in state.optimizer.param_groups:
                group["lr"] = learning_rate(training, step, steps)
            losses.append(train_step(model, batch, state, training, device))
            if not math.isfinite(losses[-1]):
                raise DivergedError(f"The loss is {losses[-1]} at step {step + 1}. Lower train.learning_rate.")
            watch(Progress((step + 1) / steps, state.history, epoch_ended=False))
            idle_since = time.perf_counter()

        share_buffers(task.model)
        model.eval()
        validation = task.validate()
        if not math.isfinite(validation["score"]):
            raise DivergedError(
                f"The validation score is {validation['score']} after epoch {epoch + 1}. Lower train.learning_rate."
            )
        costs = {"seconds": time.perf_counter() - started, "data_wait_seconds": waited_s}
        state.history.append({"epoch": epoch + 1, "train_loss": float(np.mean(losses)), **validation, **costs})
        if state.best_epoch() == epoch + 1:
            state.best = {name: tensor.to("cpu", copy=True) for name, tensor in task.model.state_dict().items()}
        if shelf and rank == 0:
            save_checkpoint(state, shelf)
        watch(Progress((epoch + 1) / training.epochs, state.history, epoch_ended=True))

    task.model.load_state_dict(state.best)
    return state
