"""Digests of values, of graphs and of files."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ecgclip_core.errors import InputError
from orchestrator.engine.folder import Folder

Vertex = TypeVar("Vertex", bound=Hashable)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def graph_digest(roots: Sequence[Vertex], expand: Callable[[Vertex], tuple[str, Sequence[Vertex]]]) -> str:
    """`expand` gives a vertex's own digest and those that it uses. They count by when they are met, not by name."""
    order = list(dict.fromkeys(roots))
    numbers, lines = {vertex: number for number, vertex in enumerate(order)}, []
    for vertex in order:
        text, uses = expand(vertex)
        for used in uses:
            if used not in numbers:
                numbers[used] = len(order)
                order.append(used)
        lines.append([text, [numbers[used] for used in uses]])
    return digest([[numbers[root] for root in roots], lines])[:12]


def file_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Checksums:
    """Digests of files and folders. They are remembered by size and times, of which no program can set the second."""

    def __init__(self, cache: Path) -> None:
        self.cache = Folder.at(cache)
        self.known: dict[str, list[Any]] = self.cache.read_json("checksums.json") or {}
        self._unsaved = False

    def of(self, path: Path, pattern: str = "*") -> str:
        """Of a folder, the files count whose names match."""
        found = self._of(path.expanduser().resolve(), pattern)
        if self._unsaved:
            self._unsaved = False
            with contextlib.suppress(OSError):
                self.cache.write_json("checksums.json", self.known)
        return found

    def _of(self, path: Path, pattern: str = "*") -> str:
        if path.is_dir():
            names = (str(file.relative_to(path)) for file in path.rglob(pattern) if file.is_file())
            shown = (name for name in names if "/." not in f"/{name}" and "__pycache__" not in name)
            return digest({name: self._of(path / name) for name in shown})
        if not path.is_file():
            raise InputError(f"{path} does not exist.")
        status = os.stat(path)
        version = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if self.known.get(str(path), [])[:-1] != version:
            self.known[str(path)], self._unsaved = [*version, file_digest(path)], True
        return self.known[str(path)][-1]
