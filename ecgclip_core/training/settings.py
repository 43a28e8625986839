from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ecgclip_core.settings import Settings


class Training(Settings):
    epochs: PositiveInt = 50
    batch_size: int = Field(default=256, ge=2)  # over all workers
    learning_rate: PositiveFloat = 1e-4  # at the peak
    weight_decay: NonNegativeFloat = 0.2
    warmup: float = Field(default=0.1, ge=0, lt=1)  # share of all steps
    seed: int = Field(default=2025, ge=0, lt=2**32)
    workers: PositiveInt = 2
    device: Literal["gpu", "cpu"] = "gpu"
    threads: PositiveInt = 1  # for each worker
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"
    gradient_checkpointing: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.batch_size % self.workers:
            raise ValueError(
                f"train.batch_size ({self.batch_size}) must be a multiple of train.workers ({self.workers})."
            )
        if self.precision == "fp16" and self.device == "cpu":
            raise ValueError("train.precision=fp16 needs a GPU. On CPUs use fp32 or bf16.")
        return self

    def resolved_precision(self) -> str:
        """Every GPU has fp16, and a T4 has no bf16. Fixing the choice here keeps the hardware out of a result's id."""
        return {"gpu": "fp16", "cpu": "fp32"}[self.device] if self.precision == "auto" else self.precision
