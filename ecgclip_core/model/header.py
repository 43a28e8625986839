"""What a weights file says about itself. Reading it needs no PyTorch."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from ecgclip_core.errors import InputError
from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.settings import explained

WEIGHTS_FORMAT = 1
COMMANDS = {"clip": "ecgclip predict", "answerer": "ecgclip ask", "classifier": "ecgclip explain"}  # by kind of model


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: with_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def stored_header(path: str | Path) -> dict[str, Any]:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["ecgclip"])
    except (OSError, SafetensorError, KeyError) as error:
        cause = "it was not written by ecgclip" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a model: {cause}. Name a .safetensors file from `ecgclip export`.") from None
    if header["format"] > WEIGHTS_FORMAT:
        raise InputError(f"{path} has format {header['format']}, from a later ecgclip. Upgrade to open it.")
    return header


def weights_header(path: str | Path, kind: str = "clip") -> dict[str, Any]:
    """Settings that name files beside the weights get their paths."""
    header, folder = stored_header(path), Path(path).absolute().parent
    if (found := header.get("kind", "clip")) != kind:
        raise InputError(f"{path} is a model for `{COMMANDS[found]}`, not for `{COMMANDS[kind]}`.")
    beside = {name: str(folder / name) for name in header.get("beside", ()) if (folder / name).exists()}
    return header | {"spec": with_texts(header["spec"], lambda text: beside.get(text, text))}


def spec_of(path: str | Path) -> ModelSpec:
    try:
        return ModelSpec(**weights_header(path)["spec"])
    except ValidationError as error:
        raise InputError(f"{path}: {explained(error)}") from None
