"""The task of matching ECGs with their captions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch

from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.metrics import macro_auroc
from ecgclip_core.model.clip import Clip, record_embeddings, window_embeddings
from ecgclip_core.model.loss import Loss, MatchingLoss
from ecgclip_core.model.transfer import sent
from ecgclip_core.model.zero_shot import prompt_bank
from ecgclip_core.text.captions import TERM_SEPARATOR
from ecgclip_core.text.prompts import PromptSet
from ecgclip_core.training.accumulation import in_parts
from ecgclip_core.training.examples import EqualShares, Windows
from ecgclip_core.training.feeding import Feed
from ecgclip_core.training.workers import from_every_worker, gathered, own_share, rank_and_count

MOST_NEGATIVES = 4096
VALIDATION_BATCH = 256  # fixed, so that validation losses can be compared between batch sizes


@dataclass(frozen=True)
class Pairs:
    windows: Windows
    captions: Sequence[str]  # one for each record; a record with "" is not used

    def examples(self) -> EqualShares:
        return EqualShares(self.windows.owners, np.flatnonzero([bool(caption) for caption in self.captions]))

    def captions_of(self, indices: np.ndarray) -> list[str]:
        return [self.captions[record] for record in self.windows.owners[indices]]


@dataclass(frozen=True)
class LabelledValidation:
    """Keeps the epoch with the best zero-shot AUROC, where otherwise it is the one with the lowest loss."""

    prompts: PromptSet
    relative: bool
    labels: np.ndarray  # [scored records, classes]
    scored: np.ndarray  # [records]


class BatchLoss(torch.nn.Module):
    """`vocabulary` holds texts that a matching loss also sets against every batch, as negatives."""

    def __init__(self, clip: Clip, loss: Loss, vocabulary: Sequence[str] = ()) -> None:
        super().__init__()
        self.clip, self.loss, self.vocabulary = clip, loss, vocabulary

    def forward(self, batch: tuple[torch.Tensor, list[str]], parts: int = 1) -> torch.Tensor:
        """The batch is this worker's stored inputs, and the captions of all workers, which so need not exchange them."""
        stored, captions = batch
        ecgs = in_parts(self.clip, lambda part: self.clip.embed_ecgs(stored[part]), len(stored), parts)
        return self.of_embeddings(ecgs, captions, parts, across_workers=True)

    def _embedded(self, texts: list[str], parts: int) -> torch.Tensor:
        return in_parts(self.clip, lambda part: self.clip.embed_texts(texts[part]), len(texts), parts)

    def of_embeddings(
        self, ecgs: torch.Tensor, captions: list[str], parts: int = 1, *, across_workers: bool
    ) -> torch.Tensor:
        exact = torch.autocast(ecgs.device.type, enabled=False)
        if not isinstance(self.loss, MatchingLoss):
            first = rank_and_count()[0] * len(ecgs) if across_workers else 0
            pairs = torch.stack([ecgs, self._embedded(captions[first : first + len(ecgs)], parts)], 1)
            pairs = gathered(pairs) if across_workers else pairs
            with exact:
                return self.loss(pairs[:, 0], pairs[:, 1], self.clip.scale())
        ecgs = gathered(ecgs) if across_workers else ecgs
        lines = [caption.split(TERM_SEPARATOR) for caption in captions]
        columns = {text: column for column, text in enumerate(dict.fromkeys(chain(self.vocabulary, *lines)))}
        matches = np.zeros((len(lines), len(columns)), np.float32)
        for row, own in zip(matches, lines, strict=True):
            row[[columns[text] for text in own]] = 1
        texts = self._embedded(list(columns), parts)
        with exact:
            logits = self.clip.scale() * ecgs @ texts.T
            return self.loss.of_matches(logits, sent(matches, ecgs.device), list(columns))


class ContrastiveTask:
    def __init__(
        self, clip: Clip, loss: Loss, train: Pairs, validation: Pairs, labelled: LabelledValidation | None = None
    ) -> None:
        self.clip, self.train, self.validation, self.labelled = clip, train, validation, labelled
        texts = sorted({text for caption in train.captions if caption for text in caption.split(TERM_SEPARATOR)})
        # A frozen tower's features cost nothing, so a rare term can be a negative in every batch that lacks it.
        self.batch_loss = BatchLoss(clip, loss, texts if clip.spec.text.frozen and len(texts) <= MOST_NEGATIVES else ())
        self.model: torch.nn.Module = self.batch_loss
        self.examples, self.feed = train.examples(), Feed(train.windows)
        self.size = len(self.examples)
        if min(self.size, len(validation.examples())) < 2 * rank_and_count()[1]:
            raise InputError("Too few training or validation records have a report to train on.")

    def batch(self, indices: np.ndarray, device: torch.device) -> tuple[torch.Tensor, list[str]]:
        chosen = self.examples.windows(indices)
        return self.feed.take(own_share(chosen), device), self.train.captions_of(chosen)

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        rank, count = rank_and_count()
        windows, examples = self.validation.windows, self.validation.examples()
        mine = own_share(np.arange(len(windows)))
        ecgs = np.concatenate(from_every_worker(window_embeddings(self.clip, windows.batches(mine))))
        # Shuffled, because neighbouring records often share a patient, and with that a report.
        order = examples.windows(np.random.default_rng(0).permutation(len(examples)))
        batches = np.array_split(order, max(len(order) // VALIDATION_BATCH, 1))[rank::count]
        embedded = self.clip.log_scale.new_tensor(ecgs)
        losses = [
            self.batch_loss.of_embeddings(
                embedded[batch], self.validation.captions_of(batch), across_workers=False
            ).item()
            for batch in batches
        ]
        loss = float(np.concatenate(from_every_worker(losses)).mean())
        result = {"score": -loss, "validation_loss": loss, "embedding_spread": float(np.sqrt(ecgs.var(0).sum()))}
        if self.labelled:
            scores = prompt_bank(self.clip, self.labelled.prompts, self.labelled.relative).scores(
                record_embeddings(ecgs, windows.owners)
            )
            auroc = macro_auroc(scores[self.labelled.scored], self.labelled.labels)
            result |= {"score": auroc, "validation_auroc": auroc}
        return result
