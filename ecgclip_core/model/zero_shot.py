"""Scores of ECG embeddings against prompts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from ecgclip_core.model.clip import Clip
from ecgclip_core.text.prompts import PromptSet


@dataclass(frozen=True)
class PromptBank:
    directions: np.ndarray  # [phrases, size], each multiplied by the model's logit scale
    owners: np.ndarray  # [phrases]: each phrase's class, ascending
    relative: bool = True

    def logits(self, embeddings: np.ndarray) -> np.ndarray:
        """[N, classes]. A class matches as well as its phrases together do."""
        similarity = embeddings.astype(np.float64) @ self.directions.T
        return np.logaddexp.reduceat(similarity, np.flatnonzero(np.diff(self.owners, prepend=-1)), axis=1)

    def scores(self, embeddings: np.ndarray) -> np.ndarray:
        """[N, classes]: each class against the mean of the others, which removes what all prompts have in common."""
        logits = self.logits(embeddings)
        if not self.relative:
            return logits
        others = logits.shape[1] - 1
        return logits - (logits.sum(1, keepdims=True) - logits) / max(others, 1)

    def scores_of(self, extra: PromptBank, embeddings: np.ndarray) -> np.ndarray:
        """[N, extra classes], each against these classes, so that it does not depend on what else was asked."""
        return extra.logits(embeddings) - self.relative * self.logits(embeddings).mean(1, keepdims=True)


@torch.no_grad()
def prompt_bank(model: Clip, prompts: PromptSet, relative: bool = True) -> PromptBank:
    model.eval()
    phrases = [texts for class_phrases in prompts.values() for texts in class_phrases]
    embeddings = model.embed_texts([text for texts in phrases for text in texts]).split(
        [len(texts) for texts in phrases]
    )
    directions = torch.nn.functional.normalize(torch.stack([part.mean(0) for part in embeddings]), dim=-1)
    owners = np.repeat(np.arange(len(prompts)), [len(class_phrases) for class_phrases in prompts.values()])
    return PromptBank((directions * model.scale()).cpu().numpy(), owners, relative)
