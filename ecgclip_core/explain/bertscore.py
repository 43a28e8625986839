"""BERTScore (Zhang et al. 2020), without IDF weights or rescaling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ecgclip_core.errors import InputError
from ecgclip_core.explain.recipe import BertScore
from ecgclip_core.model.text_tower import new_text_tower

TEXTS_PER_PASS = 16


@torch.no_grad()
def bert_scores(pairs: Sequence[tuple[str, str]], settings: BertScore, device: str = "cpu") -> np.ndarray:
    """[pairs, 3]: precision, recall and F1 of each (candidate, reference). Each distinct text is encoded once."""
    torch.manual_seed(0)  # for a tower from scratch
    tower = new_text_tower(settings.text).to(device).eval()
    if settings.layer > (depth := tower.transformer.config.num_hidden_layers):
        raise InputError(f"bertscore.layer is {settings.layer}, but {settings.text.title()} has {depth} layers.")
    texts = sorted({text.strip() for pair in pairs for text in pair}, key=lambda text: (len(text), text))
    states: dict[str, torch.Tensor] = {}
    for start in range(0, len(texts), TEXTS_PER_PASS):
        batch = texts[start : start + TEXTS_PER_PASS]
        tokens = [torch.tensor(ids, device=device) for ids in tower.tokens(batch)]
        ids = pad_sequence(tokens, True, tower.transformer.config.pad_token_id or 0)
        mask = pad_sequence([torch.ones_like(row) for row in tokens], True)
        hidden = tower.transformer(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
        unit = torch.nn.functional.normalize(hidden[settings.layer], dim=-1).cpu()
        states |= {text: row[: len(own)] for text, row, own in zip(batch, unit, tokens, strict=True)}

    # The markers of a text's start and end can be matched, but are not scored.
    words, scores = slice(1, -1 if tower.tokenizer else None), np.zeros((len(pairs), 3))
    for row, (candidate, reference) in zip(scores, pairs, strict=True):
        similarity = states[candidate.strip()] @ states[reference.strip()].T
        if similarity[words, words].numel():
            precision, recall = float(similarity.amax(1)[words].mean()), float(similarity.amax(0)[words].mean())
            row[:] = precision, recall, 2 * precision * recall / (precision + recall)
    return scores
