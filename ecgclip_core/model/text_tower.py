"""Modules from a list of texts to features [N, width]."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecgclip_core.model.hub import loaded_transformer
from ecgclip_core.model.spec import Text
from ecgclip_core.model.transfer import sent
from ecgclip_core.redaction import publishable

HASHED_WORDS = 2048
TINY_BERT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}


def _packed(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each text's row, and where in it the text starts: longest first, into the first row with room."""
    rows, starts, used = (np.zeros_like(lengths) for _ in range(3))
    for text in np.argsort(-lengths, kind="stable"):
        rows[text] = row = np.argmax(used + lengths[text] <= lengths.max())
        starts[text] = used[row]
        used[row] += lengths[text]
    return rows, starts


class TextTower(nn.Module):
    def __init__(self, transformer: Any, tokenizer: Any, text: Text) -> None:
        super().__init__()
        if getattr(transformer, "pooler", None) is not None:
            transformer.pooler = None  # never used, and DDP refuses parameters that get no gradient
        if tokenizer:
            tokenizer.no_padding()
            tokenizer.enable_truncation(text.max_tokens)
        self.transformer, self.tokenizer, self.pooling = transformer, tokenizer, text.pooling
        self.width: int = transformer.config.hidden_size
        self.frozen, self.max_tokens = text.frozen, text.max_tokens
        self.requires_grad_(not text.frozen)
        self._known_tokens: dict[str, np.ndarray] = {}

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        if self.tokenizer:
            return [encoding.ids for encoding in self.tokenizer.encode_batch(list(texts))]
        # Words are hashed: a vocabulary taken from reports would carry any name in them into the saved model.
        words = (re.findall(r"\w+|[^\w\s]", text.lower())[: self.max_tokens - 1] for text in texts)
        return [[1, *(2 + zlib.crc32(word.encode()) % (HASHED_WORDS - 2) for word in row)] for row in words]

    def _remembered_tokens(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Training meets each text in every epoch."""
        known = self._known_tokens if self.training else {}
        new = [text for text in texts if text not in known]
        known.update((text, np.array(ids, np.int32)) for text, ids in zip(new, self.tokens(new), strict=True))
        return [known[text] for text in texts]

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Short texts share a row and cannot attend to each other, so that almost none of the work is padding."""
        tokens = self._remembered_tokens(texts)
        config, device = self.transformer.config, self.transformer.device
        # Other architectures number positions or take masks in ways of their own, so they get a row for each text.
        shares_rows = config.model_type == "bert" and config._attn_implementation == "sdpa"
        lengths = np.array([len(ids) for ids in tokens])
        rows, starts = _packed(lengths) if shares_rows else (np.arange(len(tokens)), np.zeros_like(lengths))
        text = np.repeat(np.arange(len(tokens)), lengths)
        position = np.arange(len(text)) - (np.cumsum(lengths) - lengths)[text]
        grid = np.zeros((3, rows.max() + 1, lengths.max()), np.int64)
        grid[0] = config.pad_token_id or 0
        grid[:, rows[text], starts[text] + position] = np.concatenate(tokens), position, text + 1
        ids, positions, owners = sent(grid, device)
        if shares_rows:
            layout = {"position_ids": positions, "attention_mask": owners[:, None, :, None] == owners[:, None, None, :]}
        else:
            layout = {"attention_mask": (owners > 0).long()}
        states = self.transformer(input_ids=ids, **layout).last_hidden_state
        if self.pooling == "cls":
            return states[sent(rows, device), sent(starts, device)]
        members = owners.flatten() == torch.arange(1, len(tokens) + 1, device=device)[:, None]
        return (members / members.sum(1, keepdim=True)).to(states.dtype) @ states.flatten(0, 1)

    def train(self, mode: bool = True) -> TextTower:
        return super().train(mode and not self.frozen)

    def set_grad_checkpointing(self) -> None:
        self.transformer.activation_checkpointing_enable({"use_reentrant": False})

    def architecture(self) -> str:
        """JSON from which `rebuilt_text_tower` makes this tower again, offline."""
        config = {name: value for name, value in self.transformer.config.to_dict().items() if name != "_name_or_path"}
        return json.dumps({"config": publishable(config), "tokenizer": self.tokenizer and self.tokenizer.to_str()})


class FeatureTable(nn.Module):
    """Stands for a frozen tower, whose features for these texts are already known."""

    features: Tensor

    def __init__(self, texts: Sequence[str], features: np.ndarray) -> None:
        super().__init__()
        self.rows = {text: row for row, text in enumerate(texts)}
        self.register_buffer("features", torch.tensor(features), persistent=False)
        self.width: int = features.shape[1]

    def forward(self, texts: Sequence[str]) -> Tensor:
        return self.features.index_select(0, sent([self.rows[text] for text in texts], self.features.device))


def new_text_tower(text: Text) -> TextTower:
    """The tower before training."""
    from transformers import AutoModel, AutoTokenizer, BertConfig

    if (folder := text.folder()) is None:
        config = BertConfig(vocab_size=HASHED_WORDS, **TINY_BERT | text.options)
        return TextTower(AutoModel.from_config(config), None, text)
    transformer = loaded_transformer("AutoModel", folder, dtype=torch.float32, **text.options)
    return TextTower(transformer, AutoTokenizer.from_pretrained(folder).backend_tokenizer, text)


def rebuilt_text_tower(architecture: str, text: Text) -> TextTower:
    from tokenizers import Tokenizer
    from transformers import AutoConfig, AutoModel

    parts = json.loads(architecture)
    transformer = AutoModel.from_config(AutoConfig.for_model(**parts["config"]), trust_remote_code=False)
    return TextTower(transformer, parts["tokenizer"] and Tokenizer.from_str(parts["tokenizer"]), text)
