"""A folder on disk or in S3, with writes that happen wholly or not at all."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pyarrow
from pyarrow import fs

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import redacted

PAUSES_S = (0.5, 2, 5)  # between tries, when the store has a passing fault
_PASSING_ERRNOS = (errno.ESTALE, errno.EIO, errno.ETIMEDOUT, errno.ECONNRESET)  # as NFS gives them
_PASSING_IN_S3 = re.compile("NETWORK_CONNECTION|SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIME|THROTTLING")
Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def is_passing(error: BaseException) -> bool:
    return isinstance(error, OSError) and (error.errno in _PASSING_ERRNOS or bool(_PASSING_IN_S3.search(str(error))))


def _patient(action: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    @wraps(action)
    def tried(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        for pause_s in PAUSES_S:
            try:
                return action(*arguments, **options)
            except OSError as error:
                if not is_passing(error):
                    raise
            time.sleep(pause_s)
        return action(*arguments, **options)

    return tried


@cache
def _filesystem(root: str) -> tuple[fs.FileSystem, str]:
    return fs.FileSystem.from_uri(root) if "://" in root else (fs.LocalFileSystem(), root)


@_patient
def _copy(source: fs.FileSystem, path: str, target: fs.FileSystem, target_path: str) -> None:
    with source.open_input_stream(path, compression=None) as old, target.open_output_stream(target_path, None) as new:
        shutil.copyfileobj(old, new, 1 << 24)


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

    @_patient
    def _entries(self, recursive: bool) -> list[fs.FileInfo]:
        return self.filesystem.get_file_info(fs.FileSelector(self.path(), allow_not_found=True, recursive=recursive))

    def names(self) -> list[str]:
        return sorted(entry.base_name for entry in self._entries(False) if not entry.base_name.startswith("."))

    def sizes(self) -> dict[str, int]:
        """Bytes in each file, at any depth."""
        start = len(self.path()) + 1
        return {entry.path[start:]: entry.size for entry in self._entries(True) if entry.is_file}

    def size_of(self, name: str) -> int:
        """Of a file or a whole subfolder."""
        entry = self.filesystem.get_file_info(self.path(name))
        return entry.size if entry.is_file else sum((self / name).sizes().values())

    @_patient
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
            _copy(self.filesystem, self.path(name), fs.LocalFileSystem(), file.name)
            yield file.name

    def mapped(self, name: str) -> np.ndarray:
        """The file's bytes, in memory that the system may page out. It holds no file descriptor."""
        with self.on_disk(name) as path, pyarrow.memory_map(path) as file:
            return np.frombuffer(file.read_buffer(), np.uint8)

    def create(self) -> None:
        if self.is_local:
            Path(self.path()).mkdir(parents=True, exist_ok=True)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[str]:
        """A path to write to. The file gets its name in this folder once it is whole."""
        if not self.is_local:
            with tempfile.TemporaryDirectory() as scratch:
                yield f"{scratch}/file"
                _copy(fs.LocalFileSystem(), f"{scratch}/file", self.filesystem, self.path(name))
            return
        target = Path(self.path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        aside = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}")
        try:
            aside.touch()
            usual_mode = aside.stat().st_mode
            yield str(aside)
            if aside.stat().st_mode != usual_mode:  # safetensors makes its files private
                aside.chmod(usual_mode)
            with aside.open("rb") as file:
                os.fsync(file.fileno())
            aside.replace(target)
        finally:
            aside.unlink(missing_ok=True)

    def drop_partial_files(self) -> None:
        """Those that a killed writer left."""
        for entry in self._entries(False):
            if entry.base_name.startswith("."):
                with contextlib.suppress(OSError):
                    self.filesystem.delete_file(entry.path)

    @_patient
    def write(self, name: str, content: bytes) -> None:
        if self.is_local:
            with self.writing(name) as path:
                Path(path).write_bytes(content)
            return
        with self.filesystem.open_output_stream(self.path(name), compression=None) as stream:
            stream.write(content)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value).encode())

    def move(self, name: str, target: Folder, new_name: str) -> None:
        self.filesystem.move(self.path(name), target.path(new_name))

    @_patient
    def delete(self, name: str) -> None:
        """A file or a whole subfolder, if it is there."""
        with contextlib.suppress(FileNotFoundError):
            if self.filesystem.get_file_info(self.path(name)).type == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path(name))
            else:
                self.filesystem.delete_file(self.path(name))
