"""A report's folder. A manifest of digests tells our files from the user's, so that none of theirs is ever lost."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

_MANIFEST = ".ecgclip-report.json"
_SUBFOLDERS = ("tables", "figures")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            manifest = json.loads((path / _MANIFEST).read_bytes())
            self._inputs: str = manifest["inputs"]
            self._written: dict[str, list[str]] = dict(manifest["files"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            self._inputs, self._written = "", {}  # then every file counts as the user's

    def is_built_from(self, inputs: str) -> bool:
        return inputs == self._inputs and all((self.path / name).is_file() for name in self._written)

    def kept_copies(self) -> list[str]:
        return [name for name in self._names() if ".edited-" in name]

    def keep_edits(self, files: Mapping[str, bytes]) -> dict[str, str]:
        """Copies each file that is about to be replaced and is not as we wrote it. Returns name -> name of the copy."""
        copies = {}
        for name, new in files.items():
            old = self._read(name)
            if old is not None and old != new and not self._is_ours(name, old):
                stem, suffix = os.path.splitext(name)
                copies[name] = f"{stem}.edited-{digest(old)[:8]}{suffix}"
                self._write(copies[name], old)
        return copies

    def replace(self, files: Mapping[str, bytes], inputs: str) -> None:
        digests = {name: [digest(content)] for name, content in files.items()}
        # Both versions are claimed first, so that after an interruption neither is taken for the user's edit.
        either = {name: self._written.get(name, []) + digests.get(name, []) for name in self._written | digests}
        self._write_manifest("", either)
        for name, content in files.items():
            if self._read(name) != content:
                self._write(name, content)
        for name in self._names():
            if name not in files and name in either and self._is_ours(name, self._read(name) or b""):
                (self.path / name).unlink()
                if "/" in name:
                    with contextlib.suppress(OSError):  # it holds other files
                        (self.path / name).parent.rmdir()
        self._write_manifest(inputs, digests)

    def _names(self) -> list[str]:
        paths = (path for folder in (".", *_SUBFOLDERS) for path in (self.path / folder).glob("*") if path.is_file())
        return sorted(path.relative_to(self.path).as_posix() for path in paths)

    def _is_ours(self, name: str, content: bytes) -> bool:
        return digest(content) in self._written.get(name, ())

    def _read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None

    def _write_manifest(self, inputs: str, written: dict[str, list[str]]) -> None:
        self._write(_MANIFEST, json.dumps({"inputs": inputs, "files": written}, indent=1).encode())
        self._inputs, self._written = inputs, written

    def _write(self, name: str, content: bytes) -> None:
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        aside = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            aside.write_bytes(content)
            aside.replace(target)
        finally:
            aside.unlink(missing_ok=True)
