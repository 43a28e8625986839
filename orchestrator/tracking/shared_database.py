"""MLflow's SQLite file, which drivers on several nodes change and any of which may be paused.

Each reads and changes a copy on its own node. So none holds a lock for long, no reader sees half a change, and a
network file system needs no locks at all.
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
LOCK_PATIENCE_S = 5
_PLACES = (("experiments", "artifact_location"), ("runs", "artifact_uri"))


@cache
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
        self._journal = shared.with_name(f"{shared.name}-journal")
        self._marker, self._place = shared.with_name("location"), str(shared.with_name("artifacts"))
        self._fetched: object = ()  # the version of the shared file that the copy comes from
        self._own: object = ()  # and the copy's version then

    def _shared_version(self) -> tuple[tuple[int, int, bytes] | None, ...]:
        return _version(self.shared), _version(self._journal)

    def refresh(self) -> None:
        if (self._fetched, self._own) == (self._shared_version(), _version(self.file)):
            return
        while True:
            version = self._shared_version()
            with tempfile.TemporaryDirectory() as folder:
                for file in (self.shared, self._journal):  # SQLite undoes a change that the journal shows unfinished
                    with contextlib.suppress(FileNotFoundError):
                        shutil.copyfile(file, Path(folder, file.name))
                if version == self._shared_version():
                    source, target = sqlite3.connect(Path(folder, self.shared.name)), sqlite3.connect(self.file)
                    with contextlib.closing(source), contextlib.closing(target):
                        source.backup(target)  # not a rename, since MLflow keeps its connections
                    break
        has_moved = version[0] is not None and self._follow_move()
        self._fetched, self._own = version, _version(self.file)
        if has_moved:
            with contextlib.suppress(OSError):  # in a store that is read-only, only the copy follows
                self._write_back()

    def _follow_move(self) -> bool:
        """MLflow stores absolute paths, so in a store that was moved or copied they are pointed at its new place."""
        before = self._marker.read_text() if self._marker.exists() else self._place
        if before != self._place:
            with contextlib.closing(sqlite3.connect(self.file)) as database, database:
                for table, column in _PLACES:
                    moved = f"UPDATE {table} SET {column} = ? || substr({column}, ?) WHERE substr({column}, 1, ?) = ?"
                    database.execute(moved, (self._place, len(before) + 1, len(before), before))
        return before != self._place

    @property
    def is_shared_in_place(self) -> bool:
        return not self._marker.exists() or self._marker.read_text() == self._place

    @contextlib.contextmanager
    def editing(self) -> Iterator[None]:
        self.refresh()
        yield
        if _version(self.file) != self._own:
            self._write_back()

    def _write_back(self) -> None:
        folder = Folder.at(self.shared.parent)
        if is_on_network(self.shared) or not self._written_in_place():
            with folder.writing(self.shared.name) as path:
                shutil.copyfile(self.file, path)
                self._refuse_if_changed()
                self._journal.unlink(missing_ok=True)
        self._fetched, self._own = self._shared_version(), _version(self.file)
        if not self._marker.exists() or not self.is_shared_in_place:
            folder.write(self._marker.name, self._place.encode())

    def _refuse_if_changed(self) -> None:
        if self._shared_version() != self._fetched:
            raise OSError(f"{self.shared} was changed meanwhile by another program.")

    def _written_in_place(self) -> bool:
        """So that programs which have the file open see the change. False if one of them keeps it locked."""
        self._refuse_if_changed()
        if (expected := _version(self.shared)) is None:
            return False

        def check(status: int, remaining: int, total: int) -> None:
            if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise sqlite3.OperationalError
            if remaining == total - 1:  # after the first page, the file is locked and not yet written
                found = self.shared.stat()
                if (found.st_size, found.st_mtime_ns) != expected[:2]:
                    raise sqlite3.OperationalError

        try:
            source, target = sqlite3.connect(self.file), sqlite3.connect(self.shared, LOCK_PATIENCE_S)
            with contextlib.closing(source), contextlib.closing(target):
                source.backup(target, pages=1, progress=check)
        except sqlite3.OperationalError:
            return False
        return True


@cache
def local_copy(database: Path) -> LocalCopy:
    return LocalCopy(database)
