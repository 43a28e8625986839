"""Where results are kept. A result is complete when its manifest, written last, describes the files that are there."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ecgclip_core.errors import InputError
from orchestrator.engine.folder import Folder

STORE_FORMAT = 1
DEFAULT_STORE = "~/ecgclip-runs"
_DTYPES = {
    "BOOL": "?",
    "U8": "u1",
    "I8": "i1",
    "I16": "<i2",
    "I32": "<i4",
    "I64": "<i8",
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
}


@dataclass(frozen=True)
class Result:
    files: Folder
    manifest: dict[str, Any]

    @property
    def facts(self) -> dict[str, Any]:
        return self.manifest["facts"]

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """A safetensors file, memory-mapped. The library's NumPy loader would copy it."""
        content = self.files.mapped(name)
        start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        entries = json.loads(content[8:start].tobytes())
        entries.pop("__metadata__", None)
        return {
            key: np.ndarray(entry["shape"], _DTYPES[entry["dtype"]], content, start + entry["data_offsets"][0])
            for key, entry in entries.items()
        }


class Store:
    def __init__(self, location: str | Path | None = None) -> None:
        self.root = Folder.at(location or os.environ.get("ECGCLIP_STORE") or DEFAULT_STORE)
        self.results, self.work, self.plans = (self.root / name for name in ("results", "work", "plans"))
        try:
            self._about = self.root.read_json("store.json")
        except OSError as error:
            raise InputError(f"The store {self.root} cannot be read: {error}") from None
        if self._about and self._about["format"] > STORE_FORMAT:
            raise InputError(
                f"The store {self.root} has format {self._about['format']}, from a later ecgclip. Upgrade."
            )

    @property
    def exists(self) -> bool:
        return self._about is not None

    @cached_property
    def local(self) -> Path:
        """For caches, logs and reports: the store itself, or for one in S3 a folder on this machine."""
        if self.root.is_local:
            return Path(self.root.path())
        name = hashlib.sha256(str(self.root).encode()).hexdigest()[:12]
        return Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "ecgclip" / name

    def initialise(self) -> None:
        """Call it while holding the lease."""
        self._about = self.root.read_json("store.json")
        if self._about is None:
            self._about = {"format": STORE_FORMAT, "id": secrets.token_hex(8), "key": secrets.token_hex(32)}
            self.root.write_json("store.json", self._about)

    @property
    def id(self) -> str:
        return self._about["id"]

    @property
    def key(self) -> bytes:
        """For keyed hashes of private ids. It never leaves the store."""
        return bytes.fromhex(self._about["key"])

    def manifest(self, result_id: str) -> dict[str, Any] | None:
        return (self.results / result_id).read_json("manifest.json")

    def result(self, result_id: str) -> Result | None:
        manifest = self.manifest(result_id)
        if manifest is None:
            return None
        files = self.results / result_id / manifest["attempt"]
        return Result(files, manifest) if files.sizes().items() >= manifest["files"].items() else None

    def drop_attempts(self, result_id: str) -> None:
        """A complete result stays as it is until `commit` replaces its manifest."""
        folder, current = self.results / result_id, self.manifest(result_id) or {}
        for name in set(folder.names()) - {"manifest.json", current.get("attempt")}:
            folder.delete(name)

    def new_attempt(self, result_id: str) -> Folder:
        """An empty folder to write to."""
        self.drop_attempts(result_id)
        folder = self.results / result_id / secrets.token_hex(4)
        folder.create()  # here, since NFS would let this node go on believing that there is none
        return folder

    def commit(self, result_id: str, files: Folder, manifest: dict[str, Any]) -> Result:
        attempt = files.inside.rpartition("/")[2]
        manifest = {"format": STORE_FORMAT, "id": result_id, "attempt": attempt, "files": files.sizes()} | manifest
        (self.results / result_id).write_json("manifest.json", manifest)
        with contextlib.suppress(OSError):  # NFS refuses while a worker still has a checkpoint open
            self.work.delete(result_id)
        return Result(files, manifest)
