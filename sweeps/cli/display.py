"""A running study in a terminal, or as plain lines in a job's log."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, TextIO

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.engine.forecast import Forecast, duration_text
from orchestrator.engine.plan import Node, Plan
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.store import RESULT_ID
from orchestrator.experiment.checkup import disk_needs
from sweeps.cli.upkeep import size_text

LOG_EVERY_S = 60
SHOWN_STEPS = 12


def plan_rows(plan: Plan, to_run: Sequence[Node]) -> list[dict[str, Any]]:
    forecast = Forecast(map(plan.store.manifest, filter(RESULT_ID.fullmatch, plan.store.results.names())))
    wanted = set(to_run)
    return [
        {
            "step": node.name,
            "id": node.id,
            "state": ("stale" if node.stale else "to run")
            if node in wanted
            else "cached"
            if node.result
            else "not needed",
            "why": f"{node.stale}; kept" if node.kept else node.stale if node in wanted else "",
            "bytes": node.step.disk_bytes() if node in wanted else 0,
            "calls": node.step.calls() if node in wanted else 0,
            "seconds": forecast.seconds(node) if node in wanted else 0,
        }
        for node in plan.nodes.values()
    ]


def summary(plan: Plan, to_run: Sequence[Node]) -> str:
    cached = sum(node.result is not None for node in plan.nodes.values())
    if not to_run:
        return f"Plan: {cached} steps cached, none to run."
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(node.step.kind for node in to_run).items())
    stale = sum(bool(node.stale) for node in to_run)
    disk = size_text(sum(disk_needs(to_run)))
    calls = sum(node.step.calls() for node in to_run)
    return (
        f"Plan: {cached} steps cached, {len(to_run)} to run ({kinds}){f', {stale} of them stale' * bool(stale)}; "
        f"about {disk} of disk{f'; at most {calls:,} calls of language models' * bool(calls)}."
    )


class Terminal:
    def __init__(self, stream: TextIO) -> None:
        self.console = Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.live: Live | None = None
        self.forecast = Forecast()
        self.started: dict[Node, tuple[float, float]] = {}  # when a step's progress was first seen, and at what share
        self.ended = 0
        self.logged_at = time.monotonic()

    def say(self, line: str) -> None:
        self.console.print(line)

    def planned(self, plan: Plan, to_run: Sequence[Node]) -> None:
        self.say(summary(plan, to_run))
        for node in [node for node in to_run if node.stale and "input" not in node.stale.split()][:SHOWN_STEPS]:
            self.say(f"  stale: {node.name}: {node.stale}")
        self.forecast = Forecast(node.result.manifest for node in plan.nodes.values() if node.result)

    def changed(self, node: Node) -> None:
        self.started.pop(node, None)
        self.ended += node.state not in ("running", "to run", "stopped")
        minor = node.step.kind not in ("train", "inputs", "text")
        if node.state == "cached" and not minor:
            self.say(f"shared   {node.name}: another driver made it")
        elif node.elsewhere and not minor:
            self.say(f"wait     {node.name}: {node.elsewhere} is running it")
        elif node.state == "done" and node.result:
            self.forecast.learn(node.result.manifest)
            if not minor:
                self.say(f"done     {node.name} ({duration_text(node.result.manifest['seconds'])})")
        elif node.state in ("failed", "to run"):
            self.say(f"{'failed' if node.state == 'failed' else 'retry':8} {node.name}: {node.cause}")
        elif node.state == "running" and not minor and not self.console.is_terminal:
            self.say(f"start    {node.name}")

    def _seconds_left(self, node: Node) -> float | None:
        share = node.progress.get("share")
        if share and node.state == "running":
            since, at = self.started.setdefault(node, (time.monotonic(), share))
            if share > at:
                return (time.monotonic() - since) * (1 - share) / (share - at)
        return self.forecast.seconds(node)

    def _overall(self, scheduler: Scheduler) -> str:
        nodes = [*scheduler.running, *scheduler.waiting]
        left = {node: self._seconds_left(node) for node in nodes}
        training = [seconds for node, seconds in left.items() if seconds and node.step.kind == "train"]
        line = f"{self.ended} of {self.ended + len(nodes)} steps"
        if not training:
            return line
        # A model of a kind that has not run yet is taken to be as slow as the slowest that has.
        work = sum(
            (left[node] or max(training) * (node.step.kind == "train")) * node.step.needs().workers for node in nodes
        )
        busy = max(sum(running.granted.workers for running in scheduler.running.values()), 2)
        return f"{line}, roughly {duration_text(work / busy)} left"

    def _step_line(self, node: Node) -> str:
        seconds = self._seconds_left(node)
        return f"{node.progress.get('share', 0):.0%}" + (f", {duration_text(seconds)} left" if seconds else "")

    def progress(self, scheduler: Scheduler) -> None:
        if not scheduler.busy:
            self.close()
        elif self.console.is_terminal:
            grid = Table.grid(padding=(0, 2))
            for node in list(scheduler.running)[:SHOWN_STEPS]:
                grid.add_row(
                    Text(node.name[:60]), ProgressBar(1, node.progress.get("share", 0), 20), self._step_line(node)
                )
            grid.add_row(self._overall(scheduler))
            if self.live is None:
                self.live = Live(
                    console=self.console,
                    transient=True,
                    auto_refresh=False,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self.live.start()
            self.live.update(grid, refresh=True)
        else:
            running = "".join(
                f"; {node.name} {self._step_line(node)}" for node in list(scheduler.running)[:SHOWN_STEPS]
            )
            if time.monotonic() - self.logged_at > LOG_EVERY_S:
                self.logged_at = time.monotonic()
                self.say(f"progress {self._overall(scheduler)}{running}")

    def close(self) -> None:
        if self.live:
            self.live.stop()
            self.live = None
