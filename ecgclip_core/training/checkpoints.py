"""Training state as safetensors. Each checkpoint is complete in itself, so any one that is whole can be resumed."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Protocol

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

KEPT = 2  # so that a damaged checkpoint costs one epoch and not the run


class Shelf(Protocol):
    """A flat folder whose writes are atomic."""

    def names(self) -> list[str]: ...
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, content: bytes) -> None: ...
    def delete(self, name: str) -> None: ...


@dataclass
class TrainingState:
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    history: list[dict[str, float]] = field(default_factory=list)  # one entry for each finished epoch
    best: dict[str, torch.Tensor] = field(default_factory=dict)

    def best_epoch(self) -> int:
        return int(max(self.history, key=lambda epoch: epoch["score"])["epoch"])


def _checkpoint_names(shelf: Shelf) -> list[str]:
    return sorted((name for name in shelf.names() if name.startswith("epoch-")), reverse=True)


def save_checkpoint(state: TrainingState, shelf: Shelf) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in state.model.state_dict().items()}
    if state.best_epoch() != len(state.history):
        tensors |= {f"best/{name}": tensor for name, tensor in state.best.items()}
    for index, moments in state.optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
    facts = json.dumps({"history": state.history, "scaler": state.scaler.state_dict()})
    tensors["facts"] = torch.frombuffer(bytearray(facts.encode()), dtype=torch.uint8)
    name = f"epoch-{len(state.history):05}.safetensors"
    shelf.write(name, save({key: tensor.cpu().contiguous() for key, tensor in tensors.items()}))
    for old in [other for other in _checkpoint_names(shelf) if other <= name][KEPT:]:
        shelf.delete(old)


def restore_checkpoint(state: TrainingState, shelf: Shelf) -> None:
    """Loads the latest checkpoint that is whole, if there is one."""
    for name in _checkpoint_names(shelf):
        try:
            tensors = load(shelf.read(name))
            break
        except SafetensorError:
            continue
    else:
        return

    def part(prefix: str) -> dict[str, torch.Tensor]:
        return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}

    state.model.load_state_dict(part("model/"))
    state.best = part("best/") or part("model/")
    parameters = [parameter for group in state.optimizer.param_groups for parameter in group["params"]]
    moments: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in part("optimizer/").items():
        index, moment = key.split("/")
        # The fused optimizer walks memory in order, so a moment needs its parameter's layout (channels-last) back.
        like = parameters[int(index)]
        moments.setdefault(int(index), {})[moment] = (
            tensor if moment == "step" else torch.empty_like(like).copy_(tensor)
        )
    state.optimizer.load_state_dict(state.optimizer.state_dict() | {"state": moments})
    facts = json.loads(tensors["facts"].numpy().tobytes())
    state.history = facts["history"]
    state.scaler.load_state_dict(facts["scaler"])
