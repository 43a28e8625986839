"""Several drivers share a store. Each renews a lease to show that it lives, and claims a step before it runs it.

A contender writes a claim of its own and then lists the folder. It has the claim if it sees no other live one. That
needs no lock or conditional write, so it works alike on a disk, NFS and S3.
"""

from __future__ import annotations

import contextlib
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from ecgclip_core.errors import InputError
from orchestrator.engine.folder import Folder
from orchestrator.engine.provenance import process_space
from orchestrator.engine.store import Store

RENEW_S = 10
LAPSE_S = 90
_DRIVER = re.compile("[0-9a-f]{32}")
_CLAIM = re.compile(rf"(.+)@({_DRIVER.pattern})")
Driver = dict[str, Any]  # its lease
Say = Callable[[str], None]


def _is_live(driver: Driver) -> bool:
    if time.time() - driver["renewed"] >= LAPSE_S:
        return False
    if driver["space"] != process_space():
        return True
    try:
        process = psutil.Process(driver["pid"])
        return abs(process.create_time() - driver["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _live(store: Store, name: str) -> Driver | None:
    driver = (store.root / "leases").read_json(name)
    return driver if driver and _is_live(driver) else None


def live_drivers(store: Store) -> dict[str, Driver]:
    names = filter(_DRIVER.fullmatch, (store.root / "leases").names())
    return {name: driver for name in names if (driver := _live(store, name))}


def title_of(driver: Driver) -> str:
    return f"process {driver['pid']} on {driver['host']}"


class Lease:
    def __init__(self, store: Store) -> None:
        self.store, self.name = store, uuid.uuid4().hex
        self._leases, self._claims = store.root / "leases", store.root / "claims"
        self._reserved: set[str] = set()
        self._released = threading.Event()

    def _renew(self) -> None:
        process = {"pid": os.getpid(), "started": psutil.Process().create_time(), "host": socket.gethostname()}
        self._renewed = time.time()
        self._leases.write_json(
            self.name, process | {"space": process_space(), "renewed": self._renewed, "shares": True}
        )

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_S):
            with contextlib.suppress(OSError):
                self._renew()

    @contextlib.contextmanager
    def held(self, say: Say) -> Iterator[Lease]:
        renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        try:
            try:
                self._renew()
                renewer.start()
                self._open(say)
            except OSError as error:
                raise InputError(f"The store {self.store.root} cannot be written: {error}") from None
            yield self
        finally:
            self._released.set()
            if renewer.is_alive():
                renewer.join()
            with contextlib.suppress(OSError):
                for what, driver in self._listed():
                    if driver == self.name:
                        self.release(what)
                self._leases.delete(self.name)

    def _open(self, say: Say) -> None:
        """`gc` holds the store's own claim while it deletes, and a driver of format 1 has the store to itself."""
        with self.exclusively("store", lambda holder: say(f"Waiting for the store: {holder} is tidying it.")):
            _wait(lambda: self._other(lambda driver: not driver.get("shares")), lambda holder: say(_waiting(holder)))
            self.store.initialise()
            for name in set(filter(_DRIVER.fullmatch, self._leases.names())) - live_drivers(self.store).keys():
                self._leases.delete(name)
            self.claim(f"run-{self.name}")

    def _other(self, chosen: Callable[[Driver], bool]) -> Driver | None:
        return next((one for name, one in live_drivers(self.store).items() if name != self.name and chosen(one)), None)

    @contextlib.contextmanager
    def alone(self, say: Say) -> Iterator[None]:
        """While no other driver runs, and none can start."""
        self.release(f"run-{self.name}")

        def blocker() -> Driver | None:
            holder = self.claim("store")
            running = next((driver for what, driver in self.of_others().items() if what.startswith("run-")), None)
            if running:
                self.release("store")
            return holder or running

        _wait(blocker, lambda holder: say(_waiting(holder)))
        try:
            for what, driver in self._listed():
                if not _live(self.store, driver):
                    self._revoke(what, driver)
            yield
        finally:
            self.release("store")

    def _listed(self) -> list[tuple[str, str]]:
        return [(found[1], found[2]) for name in self._claims.names() if (found := _CLAIM.fullmatch(name))]

    def of_others(self) -> dict[str, Driver]:
        """What other live drivers have claimed."""
        claims = [(what, name) for what, name in self._listed() if name != self.name]
        drivers = {name: _live(self.store, name) for name in {name for _, name in claims}}
        return {what: driver for what, name in claims if (driver := drivers[name])}

    def _holder(self, what: str) -> Driver | None:
        """The claims of drivers that have died or lapsed are revoked on the way."""
        for claimed, name in self._listed():
            if claimed == what and name != self.name:
                if driver := _live(self.store, name):
                    return driver
                self._revoke(what, name)
        return None

    def _revoke(self, what: str, name: str) -> None:
        self._claims.delete(f"{what}@{name}")
        self._claims.delete(f"{what}@{name}.staged")

    def claim(self, what: str) -> Driver | None:
        """Returns None once this driver has the claim, or else the driver that has."""
        if time.time() - self._renewed > 2 * RENEW_S:  # it has just woken
            self._renew()
        if not (holder := self._holder(what)):
            self._claims.write(f"{what}@{self.name}", b"")
            if holder := self._holder(what):
                self.release(what)
        return holder

    def holds(self, what: str) -> bool:
        return (what, self.name) in self._listed()

    def own(self) -> set[str]:
        return {what for what, name in self._listed() if name == self.name}

    def release(self, what: str) -> None:
        with contextlib.suppress(OSError):
            self._claims.delete(f"{what}@{self.name}")

    def reserve(self, what: str, on_wait: Say) -> None:
        """Until the lease ends."""
        _wait(lambda: self.claim(what), on_wait)
        self._reserved.add(what)

    def has_lost_a_reservation(self) -> bool:
        return bool(self._reserved and self._reserved - self.own())

    @contextlib.contextmanager
    def exclusively(self, what: str, on_wait: Say = lambda holder: None) -> Iterator[None]:
        _wait(lambda: self.claim(what), on_wait)
        try:
            yield
        finally:
            self.release(what)

    def publish(self, what: str, folder: Folder, name: str, content: bytes) -> bool:
        """Writes a file unless the claim has been revoked, wherever this process is paused meanwhile.

        Whoever revokes the claim then deletes the staged file, so that either the check or the move fails.
        """
        staged = f"{what}@{self.name}.staged"
        self._claims.write(staged, content)
        try:
            if self.holds(what):
                self._claims.move(staged, folder, name)
                return True
        except FileNotFoundError:
            if self.holds(what):
                raise
        self._claims.delete(staged)
        return False


def _waiting(holder: str) -> str:
    return f"Waiting for the store: {holder} is using it."


def _wait(blocker: Callable[[], Driver | None], on_wait: Say) -> None:
    """`on_wait` is called once, if it takes more than a moment."""
    started, announced = time.monotonic(), False
    while holder := blocker():
        waited_s = time.monotonic() - started
        if waited_s > 3 and not announced:
            announced = True
            on_wait(title_of(holder))
        time.sleep(random.uniform(0.5, 1.5) * min(0.05 + waited_s / 10, 1))
