"""Training state as safetensors. Each checkpoint is complete in itself, so any one that is whole can be resumed."""

from __future__ import annotations

import json
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from ecgclip_core.training.state import Epoch, TrainingState, copy_to_host
from ecgclip_core.training.workers import from_every_worker, rank_and_count

KEPT = 2  # so that a damaged checkpoint costs one interval and not the run
SHARE_OF_TRAINING = 0.01  # of its time, which checkpoints may take from it
SHARE_OF_STORE = 0.05  # of the time, during which a job may be writing to it
SHORTEST_S, LONGEST_S = 10, 1800
COPIED_BYTES_PER_S = 1e9  # assumed until a checkpoint has been timed
FAILURES = 3  # in a row. Until then, training goes on without them


class FlatFolder(Protocol):
    """A flat folder whose writes are atomic."""

    def names(self) -> list[str]: ...
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, content: bytes) -> None: ...
    def on_disk(self, name: str) -> AbstractContextManager[str]: ...
    def writing(self, name: str) -> AbstractContextManager[str]: ...
    def delete(self, name: str) -> None: ...


def _checkpoint_names(folder: FlatFolder) -> list[str]:
    """The latest first."""
    return sorted((name for name in folder.names() if name.startswith("epoch-")), reverse=True)


def _of_this_worker(state: TrainingState) -> dict[str, torch.Tensor]:
    """What differs between workers within an epoch. At its end, each gets a new seed and the first one's buffers."""
    saved = state.model.state_dict()
    own = {f"buffer/{name}": buffer.cpu() for name, buffer in state.model.named_buffers() if name in saved}
    own["random/cpu"] = torch.get_rng_state()
    if state.device.type == "cuda":
        own["random/cuda"] = torch.cuda.get_rng_state(state.device)
    return own


def _tensors(state: TrainingState, workers: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    tensors = {f"model/{name}": tensor for name, tensor in state.model.state_dict().items()}
    tensors |= {f"best/{name}": tensor for name, tensor in state.best.items()}
    for index, moments in state.optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
    return tensors | {f"worker/{rank}/{name}": own[name] for rank, own in enumerate(workers) for name in own}


class Checkpoints:
    """Training waits only for a copy in memory, which a thread writes. The interval follows from what that costs.

    `every_s` fixes the interval instead.
    """

    def __init__(self, folder: FlatFolder, every_s: float | None = None) -> None:
        self.folder, self.every_s = folder, every_s
        self._copies: dict[str, torch.Tensor] = {}
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._saved_at, self.interval_s, self._failures = time.monotonic(), 0.0, 0
        self.saved_s = 0.0  # of training, which the latest checkpoint holds

    def is_due(self, state: TrainingState) -> bool:
        if self._writing and not self._writing.done():
            return False
        self.finish()
        if not self.interval_s:
            size = 4 * sum(parameter.nbytes for parameter in state.parameters())  # with two moments and the best
            self.interval_s = size / COPIED_BYTES_PER_S / SHARE_OF_TRAINING
        interval_s = min(max(self.interval_s, SHORTEST_S), LONGEST_S) if self.every_s is None else self.every_s
        return time.monotonic() - self._saved_at >= interval_s

    def save(self, state: TrainingState) -> None:
        """Called in every worker, between two steps."""
        self.finish()
        started = time.monotonic()
        workers = from_every_worker(_of_this_worker(state))
        if rank_and_count()[0] == 0:
            tensors = _tensors(state, workers)
            is_typical = tensors.keys() <= self._copies.keys()  # new memory costs several times the copy, but once
            self._copies = copy_to_host(tensors, self._copies)
            facts = {"history": state.history, "scaler": state.scaler.state_dict(), "epoch": vars(state.epoch)}
            encoded = torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)
            name = f"epoch-{len(state.history):05}_{len(state.epoch.losses):07}.safetensors"
            self._saved_at = time.monotonic()
            self._writing = self._writer.submit(
                self._write,
                name,
                self._copies | {"facts": encoded},
                self._saved_at - started if is_typical else None,
                state.device,
                state.seconds(),
            )

    def _write(
        self,
        name: str,
        tensors: dict[str, torch.Tensor],
        waited_s: float | None,
        device: torch.device,
        trained_s: float,
    ) -> None:
        started, worked = time.monotonic(), time.thread_time()
        with self.folder.writing(name) as path:
            save_file(tensors, path)  # unlike `save`, it lets other threads run
        self.saved_s = trained_s
        for old in [other for other in _checkpoint_names(self.folder) if other <= name][KEPT:]:
            self.folder.delete(old)
        if waited_s is not None:
            taken_s = waited_s + (time.thread_time() - worked if device.type == "cpu" else 0)
            self.interval_s = max(taken_s / SHARE_OF_TRAINING, (time.monotonic() - started) / SHARE_OF_STORE)

    def finish(self, *, strictly: bool = False) -> None:
        """Waits for the checkpoint that is being written. One that fails is let pass, unless it keeps happening."""
        writing, self._writing = self._writing, None
        if writing is None:
            return
        try:
            writing.result()
            self._failures = 0
        except (OSError, SafetensorError):
            self._failures += 1
            if strictly or self._failures == FAILURES:
                raise

    def close(self) -> None:
        """Training has ended, so whether the last checkpoint succeeds no longer matters."""
        self._writer.shutdown()
        self._copies = {}

    def restore(self, state: TrainingState) -> None:
        """Loads the latest checkpoint that is whole, if there is one, with this worker's random state."""
        for name in _checkpoint_names(self.folder):
            with self.folder.on_disk(name) as path:
                try:
                    file = safe_open(path, "pt")
                except SafetensorError:
                    continue
                _restore(state, file)
            self.saved_s = state.seconds()
            break
        if len(set(from_every_worker((len(state.history), len(state.epoch.losses))))) > 1:
            raise OSError("The workers see different checkpoints. The store must be the same on every node.")


def _restore(state: TrainingState, file: Any) -> None:
    names = file.keys()

    def part(prefix: str) -> dict[str, torch.Tensor]:
        return {key.removeprefix(prefix): file.get_tensor(key) for key in names if key.startswith(prefix)}

    facts = json.loads(file.get_tensor("facts").numpy().tobytes())
    state.history, state.epoch = facts["history"], Epoch(**facts.get("epoch", {}))
    state.scaler.load_state_dict(facts["scaler"])
    own = f"worker/{rank_and_count()[0]}/"
    state.model.load_state_dict(part("model/") | part(f"{own}buffer/"))
    # Where a file names no best weights although an epoch has ended, they are the current ones.
    state.best = copy_to_host(part("best/") or (part("model/") if state.history else {}), {})
    parameters, moments = state.parameters(), dict[int, dict[str, torch.Tensor]]()
    for key, tensor in part("optimizer/").items():
        index, moment = key.split("/")
        # The fused optimizer walks memory in order, so a moment needs its parameter's layout (channels-last) back.
        like = tensor if moment == "step" else parameters[int(index)]
        moments.setdefault(int(index), {})[moment] = torch.empty_like(like).copy_(tensor)
    state.optimizer.load_state_dict(state.optimizer.state_dict() | {"state": moments})
    for kind, random in part(f"{own}random/").items():
        if kind == "cpu":
            torch.set_rng_state(random.clone())
        elif state.device.type == "cuda":
            torch.cuda.set_rng_state(random.clone(), state.device)
