"""Two towers that map ECGs and texts to unit vectors in one space."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.model.transfer import sent
from ecgclip_core.signal.representation import stored_inputs
from ecgclip_core.training.examples import first_windows

MAX_LOG_SCALE = math.log(100)


class Clip(nn.Module):
    """`text_tower` may be attached later: scoring against stored prompt embeddings needs none."""

    text_tower: nn.Module | None

    def __init__(self, spec: ModelSpec, text_width: int, *, pretrained: bool, temperature: float = 0.07) -> None:
        super().__init__()
        self.spec, self.text_width = spec, text_width
        samples = round(spec.signal.rate_hz * spec.signal.window_s)
        stored = torch.from_numpy(stored_inputs(np.zeros((1, 12, samples), np.float32), spec.signal, spec.input))
        blank = spec.input.decode(self.eval()._crops(stored)[:, 0])
        self.ecg_tower = spec.encoder.build(tuple(blank.shape[1:]), pretrained)
        with torch.no_grad():
            ecg_width = self.ecg_tower.eval()(blank).shape[1]
        size = spec.embedding_size
        self.ecg_head = nn.Linear(ecg_width, size, bias=False)
        self.text_head = (
            nn.Sequential(nn.LayerNorm(text_width), nn.Linear(text_width, size), nn.GELU(), nn.Linear(size, size))
            if spec.text.frozen
            else nn.Linear(text_width, size, bias=False)
        )
        self.text_tower = None
        self.log_scale = nn.Parameter(torch.tensor(-math.log(temperature)))
        self.train()

    def scale(self) -> Tensor:
        return self.log_scale.clamp(max=MAX_LOG_SCALE).exp()

    def _crops(self, stored: Tensor) -> Tensor:
        """[B, crops, ...] along the last axis: one at random in training, else overlapping ones from end to end."""
        if self.spec.crop_s is None:
            return stored[:, None]
        steps = stored.shape[-1]
        width = max(round(steps * self.spec.crop_s / self.spec.signal.window_s), 1)
        every = stored.unfold(-1, width, 1).movedim(-2, 1)
        if self.training:
            starts = sent(torch.randint(steps - width + 1, (len(stored),)), stored.device)
            return every[torch.arange(len(stored), device=stored.device), starts][:, None]
        starts = torch.linspace(0, steps - width, math.ceil(1.25 * steps / width)).round().long()
        return every[:, sent(starts, stored.device)]

    def embed_ecgs(self, stored: Tensor) -> Tensor:
        crops = self._crops(sent(stored, self.log_scale.device))
        features = self.ecg_tower(self.spec.input.decode(crops.flatten(0, 1)))
        embeddings = nn.functional.normalize(self.ecg_head(features).float(), dim=-1).unflatten(0, crops.shape[:2])
        return embeddings[:, 0] if crops.shape[1] == 1 else nn.functional.normalize(embeddings.mean(1), dim=-1)

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Equal texts are encoded once: about a quarter of a batch of reports are repeats."""
        assert self.text_tower is not None
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        embeddings = nn.functional.normalize(self.text_head(self.text_tower(list(rows))).float(), dim=-1)
        return embeddings.index_select(0, sent([rows[text] for text in texts], embeddings.device))


@torch.no_grad()
def window_embeddings(model: Clip, batches: Iterable[np.ndarray]) -> np.ndarray:
    """Batches of stored inputs to [windows, size], in full precision."""
    model.eval()
    embeddings = [model.embed_ecgs(torch.from_numpy(batch)).cpu().numpy() for batch in batches]
    return np.concatenate([np.zeros((0, model.spec.embedding_size), np.float32), *embeddings])


def record_embeddings(windows: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The mean direction of each record's windows. `owners` [windows] is each window's record, in ascending order."""
    sums = np.add.reduceat(windows, first_windows(owners))
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
