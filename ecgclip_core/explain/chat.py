"""A language model that replies to requests, and a folder of its replies, so that none is asked for twice."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from ecgclip_core.settings import Component, plain

if TYPE_CHECKING:
    from pathlib import Path

    from ecgclip_core.model.hub import HubModel
    from ecgclip_core.training.checkpoints import FlatFolder


@dataclass(frozen=True, kw_only=True)
class Request:
    purpose: Literal["report", "verdict", "translation", "summary"]
    sections: Mapping[str, str]  # heading -> text, in order. A heading may be ""
    images: Sequence[bytes] = ()  # PNG
    schema: dict[str, Any] | None = None
    temperature: float = 0
    top_k: int | None = None
    max_tokens: int

    def text(self) -> str:
        return "\n\n".join(f"{heading}:\n{text}" if heading else text for heading, text in self.sections.items())

    def digest(self) -> str:
        content = vars(self) | {"images": [hashlib.sha256(image).hexdigest() for image in self.images]}
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()


class Chat(Component):
    def replies(self, requests: Sequence[Request], device: str) -> Iterator[tuple[int, str]]:
        """Each request's index with its reply, as they come."""
        raise NotImplementedError(f"{type(self).__name__} must define replies(requests, device).")

    def identity(self) -> Any:
        """The settings that a reply depends on, as JSON values. None if replies cost nothing and are not kept."""
        return plain(self)

    def is_local(self) -> bool:
        """Whether it computes here, and can use a GPU."""
        return False

    def loads(self) -> list[HubModel | Path]:
        """The pretrained models that it loads."""
        return []

    def pinned(self) -> Self:
        return self

    def check(self, *, images: bool = False) -> None:
        """Raises InputError before anything runs, if requests would fail."""

    def describe(self) -> str:
        return type(self).__name__


def kept_replies(
    chat: Chat,
    requests: Sequence[Request],
    folder: FlatFolder | None,
    device: str = "cpu",
    progress: Callable[[float], None] = lambda share: None,
    made_by: Sequence[str] = (),
) -> list[str]:
    """A reply for each request. Equal requests are made once, and each reply is in the folder as soon as it comes.

    `made_by` stands for what else a reply depends on, such as the model's code and files.
    """
    identity = chat.identity()
    folder, model = None if identity is None else folder, json.dumps(identity, sort_keys=True) + "".join(made_by)
    names = [f"{hashlib.sha256((model + request.digest()).encode()).hexdigest()[:40]}.json" for request in requests]
    known = {name: json.loads(folder.read(name)) for name in set(names) & set(folder.names())} if folder else {}
    missing = {name: request for name, request in zip(names, requests, strict=True) if name not in known}
    order, distinct = list(missing), len(set(names))
    for index, reply in chat.replies(list(missing.values()), device) if missing else ():
        known[order[index]] = reply
        if folder:
            folder.write(order[index], json.dumps(reply).encode())
        progress(len(known) / distinct)
    return [known[name] for name in names]
