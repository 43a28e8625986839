"""Keeps MLflow and the store's journal up to date while a study runs."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

from orchestrator.engine.digests import digest
from orchestrator.engine.journal import Journal, carried_over, journal_of, read_journal, write_journal
from orchestrator.engine.lease import Lease, live_drivers
from orchestrator.engine.plan import Node, Plan
from orchestrator.experiment.runner import Runner
from orchestrator.records import StudyRecord
from orchestrator.tracking.live import LiveSync
from orchestrator.tracking.run import Status

EVERY_S = 3
SHARE_OF_TIME = 0.1  # at most: a large study is recorded less often, so that scheduling stays prompt


class Recorder:
    def __init__(
        self, plan: Plan, runner: Runner, to_run: Sequence[Node], lease: Lease, say: Callable[[str], None]
    ) -> None:
        self.plan, self.runner, self.to_run, self.lease = plan, runner, to_run, lease
        options = runner.options
        self.about: dict[str, Any] = runner.journal() | {
            "study": runner.name,
            "preset": options.preset,
            "command": options.command,
            "lease": lease.name,
            "synthetic": any(cohort.synthetic for cohort in runner.cohorts.usable()),
        }
        self.journal: Journal = {}
        self.sync, self.due, self.ended = LiveSync(lease, say), 0.0, False

    def _write_first_journal(self, study: StudyRecord) -> None:
        """It supersedes the last one of the same command, unless that is of another study and still running."""
        store, options = self.plan.store, self.runner.options
        with self.lease.exclusively("plans"):
            for variant in (options.variant, [options.variant, self.about["key"]]):
                name = f"{self.runner.name}-{options.preset}-{digest(variant)[:6]}"
                earlier = read_journal(store, name)
                if not earlier or earlier["key"] == self.about["key"] or earlier["lease"] not in live_drivers(store):
                    break
            cells = ((table, cell) for table in study.tables for cell in table.cells)
            absent = sorted({f"{table.key}/{cell.row}" for table, cell in cells if cell.reason == "data absent"})
            self.about |= {"absent": absent, "carried": carried_over(earlier, absent)}
            self._write_journal(name)

    def _write_journal(self, name: str) -> None:
        self.journal = journal_of(self.plan, name, self.to_run, self.about)
        write_journal(self.plan.store, self.journal)

    def _record(self, status: Status) -> None:
        snapshot = self.runner.snapshot()
        with contextlib.suppress(OSError):  # a full disk fails the step that meets it, not the driver
            self._write_journal(self.journal["name"]) if self.journal else self._write_first_journal(snapshot.study)
        self.sync.offer(snapshot, "failed" if status == "finished" and self.runner.failures() else status)

    def now_and_then(self) -> None:
        if (started := time.monotonic()) > self.due:
            self._record("running")
            self.due = started + max(EVERY_S, (time.monotonic() - started) / SHARE_OF_TIME)

    def end(self, *, early: bool) -> None:
        self._record("stopped" if early else "finished")
        self.ended = True

    def wait(self) -> str:
        """Why MLflow lacks the final state, or ""."""
        return self.sync.finish() if self.ended else ""
