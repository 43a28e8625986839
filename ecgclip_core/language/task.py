"""The task of answering questions about ECGs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ecgclip_core.language.answerer import Answerer, Asked
from ecgclip_core.model.transfer import sent
from ecgclip_core.training.examples import Windows
from ecgclip_core.training.workers import from_every_worker, own_share, rank_and_count

Batch = tuple[list[Asked], list[str], torch.Tensor | None]
VALIDATION_BATCH = 64


@dataclass(frozen=True)
class Examples:
    asked: Sequence[Asked]  # their ECGs are records of `ecgs`, each of which is read by its first window
    answers: Sequence[str]
    ecgs: Windows | None

    def batch(self, indices: Sequence[int]) -> Batch:
        indices = sorted(indices, key=lambda at: self.asked[at].text)
        records = {record: row for row, record in enumerate({r: None for at in indices for r in self.asked[at].ecgs})}
        asked = [Asked(self.asked[at].text, tuple(records[record] for record in self.asked[at].ecgs)) for at in indices]
        stored = torch.from_numpy(self.ecgs.take(self.ecgs.firsts[list(records)])) if self.ecgs else None
        return asked, [self.answers[at] for at in indices], stored


class AnswerTask:
    def __init__(self, answerer: Answerer, train: Examples, validation: Examples, group: int, seed: int) -> None:
        self.answerer, self.train, self.validation = answerer, train, validation
        self.model: torch.nn.Module = answerer
        order = sorted(
            np.random.default_rng(seed).permutation(len(train.asked)).tolist(), key=lambda at: train.asked[at].text
        )
        self.groups = [order[start : start + group] for start in range(0, len(order), group)]
        self.size = len(self.groups)

    def batch(self, indices: np.ndarray, device: torch.device) -> Batch:
        """A step costs far more than reading its ECGs, so they are not held on the device."""
        asked, answers, stored = self.train.batch([at for index in own_share(indices) for at in self.groups[index]])
        return asked, answers, None if stored is None else sent(stored, device)

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        rank, count = rank_and_count()
        order = sorted(range(len(self.validation.asked)), key=lambda at: self.validation.asked[at].text)
        batches = [order[start : start + VALIDATION_BATCH] for start in range(0, len(order), VALIDATION_BATCH)]
        total = sum(self.answerer(self.validation.batch(batch)).item() * len(batch) for batch in batches[rank::count])
        loss = sum(from_every_worker(total)) / len(order)
        return {"score": -loss, "validation_loss": loss}
