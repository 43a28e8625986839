"""Stored weights as a file to publish, which names no secret and no path of this machine."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from ecgclip_core.model.header import stored_header, with_texts
from ecgclip_core.model.spec import Text
from ecgclip_core.model.text_tower import new_text_tower
from ecgclip_core.model.weights import as_tensor, file_bytes, text_tensors
from ecgclip_core.redaction import is_place, publishable


def _header(header: Mapping[str, Any], files: Mapping[str, str]) -> dict[str, Any]:
    """A file that a setting names is looked for beside the weights, by its name in `files` or else by its own."""
    beside = []

    def moved(text: str) -> str:
        if text not in files and not is_place(text):
            return text
        beside.append(files.get(text, PurePath(text).name))
        return beside[-1]

    spec = with_texts(header["spec"], moved)
    return publishable({**header, "spec": spec} | ({"beside": sorted(set(beside))} if beside else {}))


def published_bytes(
    path: str | Path,
    facts: Mapping[str, Any] | None = None,
    arrays: Mapping[str, np.ndarray] | None = None,
    files: Mapping[str, str] | None = None,
) -> bytes:
    """With `facts` and `arrays`, it has all that zero-shot inference needs. It needs none of a user's own classes."""
    header, tensors = stored_header(path), load_file(path)
    if arrays and "text_architecture" not in tensors:
        tensors |= text_tensors(new_text_tower(Text(**header["spec"]["text"])))
    if "text_architecture" in tensors:
        parts = json.loads(tensors["text_architecture"].numpy().tobytes())
        tensors["text_architecture"] = as_tensor(json.dumps(parts | {"config": publishable(parts["config"])}).encode())
    if "tower" in tensors:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(tensors["tower"].numpy().tobytes())
            tensors["tower"] = as_tensor(published_bytes(file.name))
    tensors |= {f"array.{name}": torch.tensor(array) for name, array in (arrays or {}).items()}
    return file_bytes(tensors, _header({**header, **(facts or {})}, files or {}))
