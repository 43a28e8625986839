"""Feeds MLflow from a thread of its own, so that a slow or dead server never holds up training."""

from __future__ import annotations

import threading
from collections.abc import Callable

from ecgclip_core.redaction import redacted
from orchestrator.engine.lease import Lease, live_drivers
from orchestrator.records import StudyRecord
from orchestrator.tracking.load import load_study
from orchestrator.tracking.run import Snapshot, Status
from orchestrator.tracking.server import import_mlflow, tracking_uri
from orchestrator.tracking.sync import Sync

RETRY_S = 10
LAST_SYNC = "last-sync.json"  # beside the leases. It names the driver


class LiveSync:
    """The drivers of a store take turns."""

    def __init__(self, lease: Lease, say: Callable[[str], None]) -> None:
        self.lease, self.store, self.say, self.uri = lease, lease.store, say, redacted(tracking_uri(lease.store))
        self.record: StudyRecord | None = None  # as MLflow held it after the final snapshot
        self._sync: Sync | None = None
        self._latest: tuple[Snapshot, Status] | None = None
        self._offered, self._last = threading.Event(), threading.Event()
        self._error = ""
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def offer(self, snapshot: Snapshot, status: Status) -> None:
        self._latest = snapshot, status
        self._offered.set()
        if status != "running":
            self._last.set()

    def finish(self) -> str:
        """Waits for the final snapshot to be tried, and returns why it did not get through, or ""."""
        self._thread.join()
        return self._error

    def _work(self) -> None:
        final = False
        while not final:
            self._offered.wait()
            self._offered.clear()
            assert self._latest is not None
            snapshot, status = self._latest
            final = status != "running"
            # A kept connection may have died since the last snapshot, so the final one gets a second try.
            if not self._try(snapshot, status) and not (final and self._try(snapshot, status)):
                self._last.wait(RETRY_S)

    def _try(self, snapshot: Snapshot, status: Status) -> bool:
        try:
            import_mlflow()
            with self.lease.exclusively("mlflow"):
                self._take_turn(snapshot, status)
        except Exception as error:  # whatever MLflow's trouble is, results are safe in the store
            if not self._error and status == "running":
                self.say(f"MLflow at {self.uri} cannot be updated. Work goes on, and MLflow is filled in later.")
            self._sync, self._error = None, redacted(f"{type(error).__name__}: {error}").partition("\n")[0][:300]
            return False
        self._error = ""
        return True

    def _take_turn(self, snapshot: Snapshot, status: Status) -> None:
        leases, name = self.store.root / "leases", self.lease.name
        if leases.read_json(LAST_SYNC) != name:
            leases.write_json(LAST_SYNC, name)
            if self._sync:
                self._sync.read_runs()
        self._sync = self._sync or Sync(self.store, snapshot.study.preset, name)
        # After a failure, the record's file may be from another snapshot than its run says.
        self._sync(snapshot, status, live_drivers(self.store), rewrite=bool(self._error))
        if status != "running":
            self.record = load_study(self.store, run_id=self._sync.known[snapshot.key].id)
