from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ecgclip_core.settings import Settings


class Training(Settings):
    epochs: PositiveInt = 50
    max_steps: PositiveInt | None = None  # ends training sooner, with the schedule shortened to fit
    batch_size: int = Field(default=256, ge=2)  # over all workers
    accumulate: PositiveInt = 1  # parts in which each worker takes its share of a batch. The loss sees the whole
    learning_rate: PositiveFloat = 1e-4  # at the peak
    weight_decay: NonNegativeFloat = 0.2
    clip_norm: PositiveFloat | None = None  # of all gradients together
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
        if self.accumulate > 1 and self.batch_size < 2 * self.accumulate * self.workers:
            raise ValueError(
                f"train.accumulate ({self.accumulate}) must leave at least 2 examples in each part of a worker's "
                f"{self.batch_size // self.workers}."
            )
        if self.precision == "fp16" and self.device == "cpu":
            raise ValueError("train.precision=fp16 needs a GPU. On CPUs use fp32 or bf16.")
        return self

    def schedule(self, examples: int, workers: int) -> tuple[int, int, int]:
        """The examples in a step, the steps in an epoch, and all steps."""
        batch_size = min(self.batch_size, examples - examples % workers)
        steps = examples // batch_size * self.epochs
        return batch_size, examples // batch_size, min(steps, self.max_steps or steps)

    def describe(self) -> str:
        length = f"{self.epochs} epoch{'s' if self.epochs > 1 else ''}"
        if self.max_steps:
            length = f"{self.max_steps:,} step{'s' if self.max_steps > 1 else ''} or {length}, whichever is shorter"
        batch = (
            f"batch {self.batch_size} over {self.workers} {self.device.upper()} worker{'s' if self.workers > 1 else ''}"
        )
        if self.accumulate > 1:
            batch += f", accumulated in {self.accumulate} parts{' each' if self.workers > 1 else ''}"
        clipping = [f"gradients clipped to a norm of {self.clip_norm:g}"] if self.clip_norm else []
        return ", ".join(["AdamW", length, batch, *clipping, self.resolved_precision()])

    def resolved_precision(self) -> str:
        """Every GPU has fp16, and a T4 has no bf16. Fixing the choice here keeps the hardware out of a result's id."""
        return {"gpu": "fp16", "cpu": "fp32"}[self.device] if self.precision == "auto" else self.precision
