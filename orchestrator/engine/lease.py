"""One driver at a time holds a store.

Each contender writes a file of its own and then lists the folder; it holds the store if it sees no other live file.
That needs no lock or conditional write, so it works alike on a disk, NFS and S3.
"""

from __future__ import annotations

import contextlib
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from ecgclip_core.errors import InputError
from orchestrator.engine.store import Store

RENEW_S = 10
LAPSE_S = 90


def _process_space() -> str:
    """Equal for two processes only if each can look the other up by its id."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {round(psutil.boot_time())} {namespace.readlink() if namespace.exists() else ''}"


def _is_live(claim: dict[str, Any]) -> bool:
    if claim["space"] != _process_space():
        return time.time() - claim["renewed"] < LAPSE_S
    try:
        process = psutil.Process(claim["pid"])
        return abs(process.create_time() - claim["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def holders(store: Store) -> dict[str, dict[str, Any]]:
    """The live claims on a store, by name."""
    claims = {name: (store.root / "leases").read_json(name) for name in (store.root / "leases").names()}
    return {name: claim for name, claim in claims.items() if claim and _is_live(claim)}


class Lease:
    def __init__(self, store: Store) -> None:
        self.store, self.folder, self.name = store, store.root / "leases", uuid.uuid4().hex
        self.lost = False  # it lapsed, as when a laptop sleeps, and another driver took the store
        self._released = threading.Event()

    def _write(self) -> None:
        process = {"pid": os.getpid(), "started": psutil.Process().create_time(), "host": socket.gethostname()}
        self.folder.write_json(self.name, process | {"space": _process_space(), "renewed": time.time()})

    def _take(self, on_wait: Callable[[str], None]) -> None:
        announced = False
        while True:
            if not (others := holders(self.store)):
                self._write()
                if not (others := {name: claim for name, claim in holders(self.store).items() if name != self.name}):
                    break
                self.folder.delete(self.name)
            if not announced:
                holder, announced = next(iter(others.values())), True
                on_wait(f"Waiting for the store: process {holder['pid']} on {holder['host']} is using it.")
            time.sleep(random.uniform(0.5, 1.5))
        for name in set(self.folder.names()) - set(holders(self.store)):
            self.folder.delete(name)

    def _renew(self) -> None:
        while not self._released.wait(RENEW_S):
            with contextlib.suppress(OSError):
                if self.name not in self.folder.names():
                    self.lost = True
                    return
                self._write()

    @contextlib.contextmanager
    def held(self, on_wait: Callable[[str], None]) -> Iterator[Lease]:
        try:
            self._take(on_wait)
            self.store.initialise()
        except OSError as error:
            raise InputError(f"The store {self.store.root} cannot be written: {error}") from None
        renewer = threading.Thread(target=self._renew, daemon=True)
        renewer.start()
        try:
            yield self
        finally:
            self._released.set()
            renewer.join()
            with contextlib.suppress(OSError):
                self.folder.delete(self.name)
