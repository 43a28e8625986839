"""The one training loop. It runs in one process, or in each process of a torch.distributed group.

No step waits for the device. Every few seconds the workers meet, and only then read their losses and decide whether
to write a checkpoint or to pause.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ecgclip_core.errors import PausedError
from ecgclip_core.training.checkpoints import Checkpoints
from ecgclip_core.training.settings import Training
from ecgclip_core.training.state import Epoch, TrainingState, copy_to_host, new_state
from ecgclip_core.training.workers import from_every_worker, rank_and_count, share_buffers

HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
MEET_EVERY_S = {"cuda": 5.0, "cpu": 1.0}  # a GPU runs out of queued work at each meeting


class Task(Protocol):
    model: torch.nn.Module  # called with a batch and the number of parts to take it in, it returns the loss
    size: int  # training examples

    def batch(self, indices: np.ndarray, device: torch.device) -> Any:
        """This worker's share of one step, whose examples over all workers are `indices`."""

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


def across_workers(model: torch.nn.Module) -> torch.nn.Module:
    if rank_and_count()[1] == 1:
        return model
    return DistributedDataParallel(model, forward_sync_buffers=False, gradient_as_bucket_view=True)


def train_step(model: torch.nn.Module, batch: Any, state: TrainingState, training: Training) -> Tensor:
    """Returns the loss, still on the device."""
    half = HALF_TYPES.get(training.resolved_precision())
    state.optimizer.zero_grad()
    with torch.autocast(state.device.type, half, enabled=half is not None):
        loss = model(batch, training.accumulate)
    state.scaler.scale(loss).backward()
    if training.clip_norm:
        state.scaler.unscale_(state.optimizer)
        torch.nn.utils.clip_grad_norm_(state.parameters(), training.clip_norm)
    state.scaler.step(state.optimizer)
    state.scaler.update()
    return loss.detach()


def epoch_order(task: Task, training: Training, epoch: int) -> np.ndarray:
    """[steps, examples]. It follows from the seed and the epoch."""
    batch_size, _, _ = training.schedule(task.size, rank_and_count()[1])
    order = np.random.default_rng([training.seed, epoch]).permutation(task.size)
    return order[: task.size - task.size % batch_size].reshape(-1, batch_size)


def _batches(task: Task, steps: np.ndarray, device: torch.device) -> Iterator[Any]:
    """The next batch is read, and sent to the device, while this one trains."""

    def read(indices: np.ndarray) -> Any:
        # A new thread starts on the first GPU, which may be another worker's.
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
            return task.batch(indices, device)

    with ThreadPoolExecutor(1) as reader:
        ahead = [reader.submit(read, indices) for indices in steps[:1]]
        for following in range(1, len(steps) + 1):
            ahead += [reader.submit(read, indices) for indices in steps[following : following + 1]]
            yield ahead.pop(0).result()


class _Loop:
    def __init__(
        self,
        task: Task,
        training: Training,
        device: torch.device,
        checkpoints: Checkpoints | None,
        watch: Callable[[Progress], None],
        pause: Callable[[], bool],
    ) -> None:
        self.task, self.training, self.checkpoints, self.watch, self.pause = task, training, checkpoints, watch, pause
        self.rank, count = rank_and_count()
        _, self.steps_per_epoch, self.steps = training.schedule(task.size, count)
        self.state = new_state(task.model, training, device)
        self.model = across_workers(task.model)  # first, since it gives every worker the first one's buffers
        if checkpoints:
            checkpoints.restore(self.state)
        self.unread: list[Tensor] = []  # the losses since the last meeting
        self.steps_to_meeting = 1
        self.counted_to = time.perf_counter()

    def run(self) -> None:
        state = self.state
        for epoch in range(len(state.history), -(-self.steps // self.steps_per_epoch)):
            self._train(epoch)
            self._validate(epoch)
            done = min((epoch + 1) * self.steps_per_epoch, self.steps)
            self.watch(Progress(done / self.steps, state.history, epoch_ended=True))
            if done < self.steps:
                self._meet()

    def _train(self, epoch: int) -> None:
        state, training, first = self.state, self.training, epoch * self.steps_per_epoch
        if not state.epoch.losses:  # else the checkpoint has brought the state of dropout and crops
            torch.manual_seed(int(np.random.SeedSequence([training.seed, epoch, self.rank]).generate_state(1)[0]))
        self.model.train()
        order = epoch_order(self.task, training, epoch)[len(state.epoch.losses) : self.steps - first]
        idle_since = time.perf_counter()
        for step, batch in enumerate(_batches(self.task, order, state.device), first + len(state.epoch.losses)):
            state.epoch.data_wait_seconds += time.perf_counter() - idle_since
            for group in state.optimizer.param_groups:
                group["lr"] = learning_rate(training, step, self.steps)
            self.unread.append(train_step(self.model, batch, state, training))
            if len(self.unread) >= self.steps_to_meeting:
                self._meet()
            self.watch(Progress((step + 1) / self.steps, state.history, epoch_ended=False))
            idle_since = time.perf_counter()
        self._read_losses()

    def _read_losses(self) -> None:
        losses = self.state.epoch.losses
        for loss in torch.stack(self.unread).tolist() if self.unread else ():
            losses.append(loss)
            if not math.isfinite(loss):
                step = len(self.state.history) * self.steps_per_epoch + len(losses)
                raise DivergedError(f"The loss is {loss} at step {step}. Lower train.learning_rate.")
        self.unread = []

    def count_time(self) -> float:
        """Adds the time since the last call to the epoch, and returns it."""
        before, self.counted_to = self.counted_to, time.perf_counter()
        self.state.epoch.seconds += self.counted_to - before
        return self.counted_to - before

    def _meet(self) -> None:
        """The first worker's clock decides for all."""
        state, checkpoints, steps = self.state, self.checkpoints, len(self.unread)
        self._read_losses()
        seconds, aim_s = self.count_time(), MEET_EVERY_S[state.device.type]
        if checkpoints and checkpoints.every_s is not None:
            aim_s = min(aim_s, checkpoints.every_s)
        steps = max(min(int(steps * aim_s / seconds), 4 * steps), 1) if steps else self.steps_to_meeting
        proposal = steps, bool(checkpoints and self.rank == 0 and checkpoints.is_due(state)), self.pause()
        self.steps_to_meeting, due, pause = from_every_worker(proposal)[0]
        if checkpoints and (due or pause):
            checkpoints.save(state)
            state.epoch.checkpoint_seconds += self.count_time()
            if pause:
                checkpoints.finish(strictly=True)
                from_every_worker(None)  # the first to leave would get the one that is writing killed
                raise PausedError

    def _validate(self, epoch: int) -> None:
        state = self.state
        share_buffers(state.model)
        self.model.eval()
        validation = self.task.validate()
        if not math.isfinite(validation["score"]):
            raise DivergedError(
                f"The validation score is {validation['score']} after epoch {epoch + 1}. Lower train.learning_rate."
            )
        self.count_time()
        if all(validation["score"] > earlier["score"] for earlier in state.history):
            state.best = copy_to_host(state.model.state_dict(), state.best)
            state.epoch.checkpoint_seconds += self.count_time()
        costs = {name: value for name, value in vars(state.epoch).items() if name != "losses"}
        state.history.append(
            {"epoch": epoch + 1, "train_loss": float(np.mean(state.epoch.losses)), **validation, **costs}
        )
        state.epoch = Epoch()


def fit(
    task: Task,
    training: Training,
    device: torch.device,
    checkpoints: Checkpoints | None = None,
    watch: Callable[[Progress], None] = lambda progress: None,
    pause: Callable[[], bool] = lambda: False,
) -> TrainingState:
    """Trains `task.model`, resuming from `checkpoints`, and leaves the best epoch's weights in it."""
    loop = _Loop(task, training, device, checkpoints, watch, pause)
    try:
        loop.run()
    finally:
        if checkpoints:
            checkpoints.close()
    loop.state.epoch.checkpoint_seconds += loop.count_time()
    task.model.load_state_dict(loop.state.best)
    return loop.state
