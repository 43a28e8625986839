"""All that training needs in order to go on from where it is."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from ecgclip_core.training.settings import Training


@dataclass
class Epoch:
    """The epoch under way, as far as it has come in this worker."""

    losses: list[float] = field(default_factory=list)  # one for each step
    seconds: float = 0.0
    data_wait_seconds: float = 0.0
    checkpoint_seconds: float = 0.0


@dataclass
class TrainingState:
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    device: torch.device
    history: list[dict[str, float]] = field(default_factory=list)  # one entry for each finished epoch
    epoch: Epoch = field(default_factory=Epoch)
    best: dict[str, torch.Tensor] = field(default_factory=dict)

    def best_epoch(self) -> int:
        return int(max(self.history, key=lambda epoch: epoch["score"])["epoch"])

    def parameters(self) -> list[torch.nn.Parameter]:
        """Those that are trained, in the optimizer's order."""
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def checkpoint_seconds(self) -> float:
        """The part of `seconds` for which training waited for checkpoints and copies of the best weights."""
        return sum(epoch.get("checkpoint_seconds", 0) for epoch in self.history) + self.epoch.checkpoint_seconds

    def seconds(self) -> float:
        """Of all training so far, with that before any interruption."""
        return sum(epoch["seconds"] for epoch in self.history) + self.epoch.seconds


def new_state(model: torch.nn.Module, training: Training, device: torch.device) -> TrainingState:
    model.to(device)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True  # batches keep their shape, so the search for kernels is paid once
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
    return TrainingState(model, torch.optim.AdamW(groups, training.learning_rate, fused=True), scaler, device)


def copy_to_host(tensors: dict[str, torch.Tensor], spare: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Contiguous copies, in the memory of `spare` where it has any: touching new memory costs more than the copy."""
    return {
        name: (spare[name] if name in spare else torch.empty(tensor.shape, dtype=tensor.dtype)).copy_(tensor)
        for name, tensor in tensors.items()
    }
