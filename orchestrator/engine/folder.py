"""A folder on disk or in S3, with writes that happen wholly or not at all."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import fs

from ecgclip_core.errors import InputError
from orchestrator.engine.redaction import redacted


@cache
def _filesystem(root: str) -> tuple[fs.FileSystem, str]:
    return fs.FileSystem.from_uri(root) if "://" in root else (fs.LocalFileSystem(), root)


@dataclass(frozen=True)
class Folder:
    root: str  # an absolute path or an s3:// URI
    inside: str = ""

    @staticmethod
    def at(location: str | Path) -> Folder:
        text = str(location)
        if "://" not in text:
            return Folder(str(Path(text).expanduser().resolve()))
        if not text.startswith("s3://"):
            raise InputError(f"The store must be a folder or an s3:// URI, not {redacted(text)}.")
        return Folder(text)

    def __truediv__(self, name: str) -> Folder:
        return Folder(self.root, f"{self.inside}/{name}")

    def __str__(self) -> str:
        return redacted(self.root.partition("?")[0]).rstrip("/") + self.inside

    __repr__ = __str__

    @property
    def is_local(self) -> bool:
        return "://" not in self.root

    @property
    def filesystem(self) -> fs.FileSystem:
        return _filesystem(self.root)[0]

    def path(self, name: str = "") -> str:
        return f"{_filesystem(self.root)[1].rstrip('/')}{self.inside}/{name}".rstrip("/")

    def _entries(self, recursive: bool) -> list[fs.FileInfo]:
        return self.filesystem.get_file_info(fs.FileSelector(self.path(), allow_not_found=True, recursive=recursive))

    def names(self) -> list[str]:
        return sorted(entry.base_name for entry in self._entries(False) if not entry.base_name.startswith("."))

    def sizes(self) -> dict[str, int]:
        """Bytes in each file, at any depth."""
        start = len(self.path()) + 1
        return {entry.path[start:]: entry.size for entry in self._entries(True) if entry.is_file}

    def read(self, name: str) -> bytes:
        with self.filesystem.open_input_stream(self.path(name), compression=None) as stream:
            return stream.read()

    def read_json(self, name: str) -> Any:
        """None if the file is missing or cut short."""
        try:
            return json.loads(self.read(name))
        except (FileNotFoundError, ValueError):
            return None

    @contextlib.contextmanager
    def on_disk(self, name: str) -> Iterator[str]:
        """The file's path, or that of a temporary copy."""
        if self.is_local:
            yield self.path(name)
            return
        with tempfile.NamedTemporaryFile() as file:
            with self.filesystem.open_input_stream(self.path(name), compression=None) as stream:
                shutil.copyfileobj(stream, file, 1 << 24)
            file.flush()
            yield file.name

    def mapped(self, name: str) -> np.ndarray:
        """The file's bytes, in memory that the system may page out. It holds no file descriptor."""
        with self.on_disk(name) as path, pyarrow.memory_map(path) as file:
            return np.frombuffer(file.read_buffer(), np.uint8)

    def write(self, name: str, content: bytes) -> None:
        if not self.is_local:
            with self.filesystem.open_output_stream(self.path(name), compression=None) as stream:
                stream.write(content)
            return
        target = Path(self.path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        aside = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}")
        try:
            with aside.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            aside.replace(target)
        finally:
            aside.unlink(missing_ok=True)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value).encode())

    def delete(self, name: str) -> None:
        """A file or a whole subfolder, if it is there."""
        with contextlib.suppress(FileNotFoundError):
            if self.filesystem.get_file_info(self.path(name)).type == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path(name))
            else:
                self.filesystem.delete_file(self.path(name))
