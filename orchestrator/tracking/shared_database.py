"""MLflow's SQLite file on a network file system, where locks may be missing or hold on one node only.

It is changed in a copy on this node, which then replaces it whole. So no reader sees half a change.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from orchestrator.engine.folder import Folder

NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb3", "panfs", "wekafs", "fuse")


def is_on_network(path: Path) -> bool:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.partition(".")[0] in NETWORK_FILE_SYSTEMS


def _version(file: Path) -> tuple[int, int, bytes] | None:
    """Opening a file is what makes NFS look again. SQLite counts each commit in the header."""
    try:
        with file.open("rb") as opened:
            status = os.fstat(opened.fileno())
            return status.st_size, status.st_mtime_ns, opened.read(100)
    except FileNotFoundError:
        return None


class LocalCopy:
    def __init__(self, shared: Path) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="ecgclip-mlflow-", ignore_cleanup_errors=True)
        self.shared, self.file = shared, Path(self._scratch.name, shared.name)
        self._journal = shared.with_name(f"{shared.name}-journal")  # the UI changes the file in place
        self._in_step: object = None  # the versions of both when they last held the same

    def _shared_version(self) -> object:
        return _version(self.shared), _version(self._journal)

    def _fetch(self) -> object:
        while True:
            version = self._shared_version()
            with tempfile.TemporaryDirectory() as folder:
                for file in (self.shared, self._journal):  # SQLite undoes a change that the journal shows unfinished
                    with contextlib.suppress(FileNotFoundError):
                        shutil.copyfile(file, Path(folder, file.name))
                if version != self._shared_version():
                    continue
                source, target = sqlite3.connect(Path(folder, self.shared.name)), sqlite3.connect(self.file)
                with contextlib.closing(source), contextlib.closing(target):
                    source.backup(target)  # not a rename, since MLflow keeps its connections
                return version

    @contextlib.contextmanager
    def editing(self) -> Iterator[None]:
        shared = self._shared_version()
        if self._in_step != (shared, _version(self.file)):
            shared = self._fetch()
        self._in_step = shared, (before := _version(self.file))
        yield
        if _version(self.file) == before:
            return
        with Folder.at(self.shared.parent).writing(self.shared.name) as path:
            shutil.copyfile(self.file, path)
            if self._shared_version() != shared:
                raise OSError(f"{self.shared} was changed meanwhile by another program.")
            self._journal.unlink(missing_ok=True)
        self._in_step = self._shared_version(), _version(self.file)


@cache
def local_copy(database: Path) -> LocalCopy | None:
    """None for a file on this machine's own disk."""
    return LocalCopy(database) if is_on_network(database) else None
