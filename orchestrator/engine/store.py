"""Where results are kept. A result is complete when its manifest, written last, describes the files that are there."""

from __future__ import annotations

import hashlib
import json
import os
import re
import secrets
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ecgclip_core.errors import InputError
from orchestrator.engine.folder import Folder

STORE_FORMAT = 2
MANIFEST = "manifest.json"
RESULT_ID = re.compile(r"\w[\w.-]*-[0-9a-f]{16}-[0-9a-f]{10}")
_ATTEMPT = re.compile("[0-9a-f]{8}")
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
    manifest: dict[str, Any] = field(hash=False)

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
            self._about = self._read_about()
        except OSError as error:
            raise InputError(f"The store {self.root} cannot be read: {error}") from None

    def _read_about(self) -> Any:
        try:
            about = json.loads(self.root.read("store.json"))
            number = int(about["format"])
            if number <= STORE_FORMAT:
                bytes.fromhex(about["id"] + about["key"])
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError):
            raise InputError(
                f"{self.root}/store.json is not ecgclip's, or is cut short. Name another --store, or restore the file. "
                "If you delete it, results stay, but MLflow gets new runs and private ids get new hashes."
            ) from None
        if number > STORE_FORMAT:
            raise InputError(f"The store {self.root} has format {number}, from a later ecgclip. Upgrade.")
        return about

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
        """Call it while holding the store's claim. It also brings a store of format 1 to this one."""
        self._about = self._read_about()
        if self._about is None or self._about["format"] < STORE_FORMAT:
            about = self._about or {"id": secrets.token_hex(8), "key": secrets.token_hex(32)}
            self._about = about | {"format": STORE_FORMAT}
            self.root.write_json("store.json", self._about)

    @property
    def id(self) -> str:
        return self._about["id"]

    @property
    def key(self) -> bytes:
        """For keyed hashes of private ids. It never leaves the store."""
        return bytes.fromhex(self._about["key"])

    def manifest(self, result_id: str) -> dict[str, Any] | None:
        return (self.results / result_id).read_json(MANIFEST)

    def result(self, result_id: str) -> Result | None:
        manifest = self.manifest(result_id)
        if manifest is None:
            return None
        files = self.results / result_id / manifest["attempt"]
        return Result(files, manifest) if files.sizes().items() >= manifest["files"].items() else None

    def attempts(self, result_id: str) -> list[str]:
        return list(filter(_ATTEMPT.fullmatch, (self.results / result_id).names()))

    def finished_attempts(self, result_id: str) -> list[str]:
        """The one that the manifest describes, and those that it replaced."""
        manifest = self.manifest(result_id)
        return [*manifest.get("replaced", ()), manifest["attempt"]] if manifest else []

    def unfinished_attempts(self, result_id: str) -> list[str]:
        return sorted(set(self.attempts(result_id)) - set(self.finished_attempts(result_id)))

    def new_attempt(self, result_id: str) -> Folder:
        """An empty folder to write to."""
        folder = self.results / result_id / secrets.token_hex(4)
        folder.create()  # here, since NFS would let this node go on believing that there is none
        return folder
