"""What a weights file says about itself. Reading it needs no PyTorch."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from ecgclip_core.errors import InputError
from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.settings import explained

WEIGHTS_FORMAT = 1
COMMANDS = {"clip": "ecgclip predict", "answerer": "ecgclip ask", "classifier": "ecgclip explain"}  # by kind of model


def weights_header(path: str | Path, kind: str = "clip") -> dict[str, Any]:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["ecgclip"])
    except (OSError, SafetensorError, KeyError) as error:
        cause = "it was not written by ecgclip" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a model: {cause}. Name a .safetensors file from `ecgclip export`.") from None
    if header["format"] > WEIGHTS_FORMAT:
        raise InputError(f"{path} has format {header['format']}, from a later ecgclip. Upgrade to open it.")
    if (found := header.get("kind", "clip")) != kind:
        raise InputError(f"{path} is a model for `{COMMANDS[found]}`, not for `{COMMANDS[kind]}`.")
    return header


def spec_of(path: str | Path) -> ModelSpec:
    try:
        return ModelSpec(**weights_header(path)["spec"])
    except ValidationError as error:
        raise InputError(f"{path}: {explained(error)}") from None
