"""Keeps MLflow and the store's journal up to date while a study runs."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

from orchestrator.engine.identity import digest
from orchestrator.engine.journal import write_journal
from orchestrator.engine.lease import Lease
from orchestrator.engine.plan import Node, Plan
from orchestrator.study.program import Program
from orchestrator.tracking.live import LiveSync
from orchestrator.tracking.run import Status

EVERY_S = 3
SHARE_OF_TIME = 0.1  # at most: a large study is recorded less often, so that scheduling stays prompt


class Recorder:
    def __init__(
        self, plan: Plan, program: Program, to_run: Sequence[Node], lease: Lease, say: Callable[[str], None]
    ) -> None:
        self.plan, self.program, self.to_run, self.lease = plan, program, to_run, lease
        options = program.cohorts.options
        self.name = f"{program.name}-{options.preset}-{digest(options.variant)[:6]}"
        self.about: dict[str, Any] = program.journal() | {
            "study": program.name,
            "preset": options.preset,
            "command": options.command,
            "lease": lease.name,
            "synthetic": any(cohort.synthetic for cohort in program.cohorts.usable()),
        }
        self.sync, self.due, self.ended = LiveSync(plan.store, say), 0.0, False

    def _record(self, status: Status) -> None:
        self.sync.offer(self.program.snapshot(), status)
        with contextlib.suppress(OSError):  # a full disk fails the step that meets it, not the driver
            write_journal(self.plan, self.name, self.to_run, self.about)

    def now_and_then(self) -> None:
        if (started := time.monotonic()) > self.due:
            self._record("running")
            self.due = started + max(EVERY_S, (time.monotonic() - started) / SHARE_OF_TIME)

    def end(self, *, early: bool) -> None:
        if self.lease.lost:
            return  # the runs are another driver's now
        failed = any(node.state == "failed" for node in self.plan.nodes.values())
        self._record("stopped" if early else "failed" if failed else "finished")
        self.ended = True

    def wait(self) -> str:
        """Why MLflow lacks the final state, or ""."""
        return self.sync.finish() if self.ended else "this driver lost the store" * self.lease.lost
