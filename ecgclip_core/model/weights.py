"""A model as one safetensors file that needs nothing else: no download, no pickle."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save

from ecgclip_core.model.clip import Clip
from ecgclip_core.model.header import WEIGHTS_FORMAT, spec_of, weights_header
from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.model.text_tower import TextTower, new_text_tower, rebuilt_text_tower
from ecgclip_core.redaction import publishable
from ecgclip_core.settings import plain


def as_tensor(content: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def text_tensors(tower: TextTower) -> dict[str, torch.Tensor]:
    return {"text_architecture": as_tensor(tower.architecture().encode())} | tower.state_dict(
        prefix="model.text_tower."
    )


def file_bytes(tensors: Mapping[str, torch.Tensor], header: Mapping[str, Any]) -> bytes:
    about = {"ecgclip": json.dumps(publishable({"format": WEIGHTS_FORMAT, **header}, keep_places=True))}
    return save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, about)


def weights_bytes(model: Clip) -> bytes:
    """A frozen text tower, for which a table of features stood in, is named and not included."""
    tensors = model.state_dict(prefix="model.")
    if isinstance(model.text_tower, TextTower):
        tensors |= text_tensors(model.text_tower)
    return file_bytes(tensors, {"spec": plain(model.spec), "text_width": model.text_width})


class WeightsFile:
    """`spec` is for a caller that has the components themselves: the file knows them only by name and settings."""

    def __init__(self, path: str | Path, spec: ModelSpec | None = None) -> None:
        self.header = weights_header(path)
        self.file = safe_open(path, "pt")
        self.spec = spec or spec_of(path)

    def tensors(self, prefix: str, but: str | tuple[str, ...] = ()) -> dict[str, torch.Tensor]:
        names = [name for name in self.file.keys() if name.startswith(prefix) and not name.startswith(but)]  # noqa: SIM118
        return {name.removeprefix(prefix): self.file.get_tensor(name) for name in names}

    def model(self) -> Clip:
        """Without its text tower, which is slow to import and often not needed."""
        model = Clip(self.spec, self.header["text_width"], pretrained=False)
        model.load_state_dict(self.tensors("model.", but="model.text_tower."))
        return model.eval()

    def text_tower(self) -> TextTower:
        architecture = self.tensors("text_architecture")
        if not architecture:
            return new_text_tower(self.spec.text).eval()
        tower = rebuilt_text_tower(architecture[""].numpy().tobytes().decode(), self.spec.text)
        tower.load_state_dict(self.tensors("model.text_tower."))
        return tower.eval()
