"""A model as one safetensors file that needs nothing else: no download, no pickle."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ecgclip_core.errors import InputError
from ecgclip_core.model.clip import Clip
from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.model.text_tower import TextTower, new_text_tower, rebuilt_text_tower
from ecgclip_core.settings import explained, plain

WEIGHTS_FORMAT = 1


def weights_bytes(
    model: Clip, header: Mapping[str, Any] | None = None, arrays: Mapping[str, np.ndarray] | None = None
) -> bytes:
    """A frozen text tower is left out unless it is attached. `header` and `arrays` come back from `WeightsFile`."""
    tensors = {f"model.{name}": tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    tensors |= {f"array.{name}": torch.tensor(array).contiguous() for name, array in (arrays or {}).items()}
    spec = plain(model.spec)
    if isinstance(model.text_tower, TextTower):
        tensors["text_architecture"] = torch.frombuffer(bytearray(model.text_tower.architecture().encode()), dtype=torch.uint8)
        if isinstance(model.spec.text.name, Path):
            spec["text"]["name"] = model.spec.text.name.name
    facts = {"format": WEIGHTS_FORMAT, "spec": spec, "text_width": model.text_width, **(header or {})}
    return save(tensors, {"ecgclip": json.dumps(facts)})


def weights_header(path: str | Path) -> dict[str, Any]:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["ecgclip"])
    except (OSError, SafetensorError, KeyError) as error:
        cause = "it was not written by ecgclip" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a model: {cause}. Name a .safetensors file from `ecgclip export`.") from None
    if header["format"] > WEIGHTS_FORMAT:
        raise InputError(f"{path} has format {header['format']}, from a later ecgclip. Upgrade to open it.")
    return header


class WeightsFile:
    def __init__(self, path: str | Path) -> None:
        self.header = weights_header(path)
        self.file = safe_open(path, "pt")
        try:
            self.spec = ModelSpec(**self.header["spec"])
        except ValidationError as error:
            raise InputError(f"{path}: {explained(error)}") from None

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
