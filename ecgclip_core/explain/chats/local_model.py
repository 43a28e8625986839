"""A transformers model on this machine: multimodal, causal or sequence-to-sequence."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveInt

from ecgclip_core.errors import InputError, require_extra
from ecgclip_core.explain.chat import Chat, Request
from ecgclip_core.model.hub import ModelName, Pretrained
from ecgclip_core.settings import plain


class LocalModel(Pretrained, Chat):
    name: ModelName = Field(default=...)
    batch_size: PositiveInt = 8
    processor: dict[str, Any] = {}  # options of its image processor, such as {"do_image_splitting": False}
    # Limits that are added to a schema, since a small model may never end a text or a list by itself.
    longest_text: PositiveInt | None = 300  # characters
    longest_list: PositiveInt | None = 4

    def pinned(self) -> Self:
        if self.name is None:
            raise InputError("A LocalModel needs a name on the Hub, or a folder.")
        return super().pinned()

    def identity(self) -> Any:
        return plain(self) | {"batch_size": None}

    def is_local(self) -> bool:
        return True

    def check(self, *, images: bool = False) -> None:
        require_extra("llguidance", "explain")
        if images and "vision_config" not in json.loads(Path(str(self.folder()), "config.json").read_bytes()):
            raise InputError(f"{self.title()} cannot see images. Name a multimodal model as the writer.")
        self.folder()

    def replies(self, requests: Sequence[Request], device: str) -> Iterator[tuple[int, str]]:
        from ecgclip_core.explain.decoding import Decoder

        decoder = Decoder(str(self.folder()), device, self.processor, self._tightened)
        order = sorted(range(len(requests)), key=lambda at: (len(requests[at].images), len(requests[at].text())))
        for start in range(0, len(order), self.batch_size):
            batch = order[start : start + self.batch_size]
            yield from zip(batch, decoder.replies([requests[at] for at in batch]), strict=True)

    def _tightened(self, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        limits = {"string": {"maxLength": self.longest_text}, "array": {"maxItems": self.longest_list}}
        own = limits.get(str(schema.get("type")), {}) if "enum" not in schema else {}
        return {key: self._tightened(part) for key, part in schema.items()} | {k: v for k, v in own.items() if v}

    def describe(self) -> str:
        return f"{self.title()}, run locally"
