"""Runs nodes side by side as resources allow. A step never waits for another while it holds any, so none deadlocks."""

from __future__ import annotations

import contextlib
import datetime
import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from orchestrator.engine.identity import digest
from orchestrator.engine.plan import Node
from orchestrator.engine.redaction import redacted
from orchestrator.engine.step import Facts, GroupStep, Job, Needs, ShardedStep
from orchestrator.engine.store import Store

WAITS_FOR_CLUSTER = "waits for the cluster"  # the name of every thread that does
ATTEMPTS = 4  # in a row without progress, when workers are lost
MAX_GROUPS = 16  # each Ray Train job keeps a controller of some 700 MB on the driver's node
MAX_QUEUED = 4  # beyond what the cluster can hold: the demand that an autoscaler sees
NODE_GRACE_S = 120  # for a lost node to come back, when what remains cannot hold a step


class LostWorkerError(Exception):
    """A process or a machine went away. The step itself may be sound, so it is tried again."""


class StepError(Exception):
    """The step's own code failed, and would fail again."""

    def __init__(self, cause: str, trace: str) -> None:
        super().__init__(cause, trace)
        self.cause, self.trace = cause, trace


@dataclass(frozen=True)
class Outcome:
    facts: Facts
    seconds: float
    hardware: str


class Cluster(Protocol):
    def machines(self) -> list[Needs]:
        """The CPUs and GPUs of each node."""

    def start(self, job: Job, granted: Needs) -> Callable[[], Outcome]:
        """Returns at once. What it returns runs the job, and is called on another thread."""

    def warm(self, needs: Needs) -> bool:
        """Whether a group of such workers has just come free."""

    def rest(self) -> None:
        """Lets go of the groups that got no new job."""


def room_for(needs: Needs, machines: Iterable[Needs]) -> int:
    """How many such workers the machines can hold at once."""
    return sum(min(m.cpus // needs.cpus, m.gpus // needs.gpus if needs.gpus else m.cpus) for m in machines)


@dataclass
class _Running:
    job: Job
    granted: Needs
    thread: threading.Thread
    cancelled: bool = False


class Scheduler:
    """Driven by `tick` from one thread. Each running step has a thread that only waits for the cluster."""

    def __init__(
        self,
        store: Store,
        cluster: Cluster,
        provenance: Facts,
        on_change: Callable[[Node], None],
        *,
        wait: bool = False,
    ) -> None:
        self.store, self.cluster, self.provenance, self.on_change, self.wait = (
            store,
            cluster,
            provenance,
            on_change,
            wait,
        )
        self.abandoned = False
        self.waiting: dict[Node, None] = {}
        self.running: dict[Node, _Running] = {}
        self._finished: queue.SimpleQueue[tuple[Node, Outcome | BaseException]] = queue.SimpleQueue()
        self._losses: dict[Node, tuple[int, float]] = {}
        self._homeless_since: dict[Node, float] = {}

    def add(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.state in ("to run", "cancelled"):
                node.state = "to run"
                self.waiting[node] = None

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    def tick(self, timeout_s: float = 0.5) -> None:
        self._launch()
        self.cluster.rest()
        with contextlib.suppress(queue.Empty):
            self._settle(*self._finished.get(timeout=timeout_s))
        for node, running in self.running.items():
            with contextlib.suppress(OSError):
                node.progress = running.job.work.read_json("progress.json") or node.progress

    def cancel(self, node: Node) -> None:
        if node in self.running:
            job = self.running[node].job
            self.running[node].cancelled = True
            job.work.write_json("cancel.json", job.output.inside)
        elif node in self.waiting:
            self._end(node, "cancelled")

    def abandon(self) -> None:
        """Gives up on what is running. What does not notice ends with the driver's process."""
        self.abandoned = bool(self.running)
        for node in list(self.running):
            with contextlib.suppress(OSError):
                self.cancel(node)
            self._end(node, "stopped")
        self.waiting.clear()

    def _end(self, node: Node, state: Any, cause: str = "") -> None:
        self.waiting.pop(node, None)
        self.running.pop(node, None)
        node.state, node.cause = state, cause
        self.on_change(node)

    def _starts_cold(self, node: Node) -> bool:
        return not (isinstance(node.step, GroupStep) and self.cluster.warm(node.step.needs()))

    def _launch(self) -> None:
        machines = self.cluster.machines()
        granted = [running.granted for running in self.running.values()]
        cpus = sum(m.cpus for m in machines) - sum(g.workers * g.cpus for g in granted)
        gpus = sum(m.gpus for m in machines) - sum(g.workers * g.gpus for g in granted)
        for node in sorted(self.waiting, key=self._starts_cold):
            if failed := next((source for source in node.inputs if source.state in ("failed", "blocked")), None):
                self._end(node, "blocked", failed.cause if failed.state == "blocked" else f"{failed.name} failed")
                continue
            groups = sum(isinstance(other.step, GroupStep) for other in self.running)
            if any(source.result is None for source in node.inputs) or (
                isinstance(node.step, GroupStep) and groups >= MAX_GROUPS
            ):
                continue
            needs = node.step.needs()
            placeable = room_for(needs, machines) >= needs.workers
            if not placeable and not self.wait:
                if time.monotonic() - self._homeless_since.setdefault(node, time.monotonic()) > NODE_GRACE_S:
                    self._end(node, "failed", "The cluster has lost the nodes that this step needs.")
                continue
            self._homeless_since.pop(node, None)
            if isinstance(node.step, ShardedStep):
                needs = Needs(max(1, min(node.step.parts(), cpus // needs.cpus)), needs.cpus)
            fits = placeable and needs.workers * needs.cpus <= cpus and needs.workers * needs.gpus <= max(gpus, 0)
            queued = max(
                -cpus / (needs.workers * needs.cpus), -gpus / (needs.workers * needs.gpus) if needs.gpus else 0
            )
            if fits or (self.wait and queued < MAX_QUEUED):
                cpus, gpus = cpus - needs.workers * needs.cpus, gpus - needs.workers * needs.gpus
                self._start(node, needs)

    def _start(self, node: Node, granted: Needs) -> None:
        work, stamps = (
            self.store.work / node.id,
            {"stamp": node.stamp, "inputs": [source.stamp for source in node.inputs]},
        )
        try:
            if work.read_json("stamp.json") != stamps:  # checkpoints that were made from other inputs
                self.store.work.delete(node.id)
                work.write_json("stamp.json", stamps)
                node.progress = {}
            results = {
                step: source.result
                for step, source in zip(node.step.inputs(), node.inputs, strict=True)
                if source.result
            }
            job = Job(node.step, results, self.store.new_attempt(node.id), work)
        except OSError as error:
            self._fail(node, error)
            return

        execute = self.cluster.start(job, granted)

        def wait_for_it() -> None:
            try:
                self._finished.put((node, execute()))
            except BaseException as error:
                self._finished.put((node, error))

        thread = threading.Thread(target=wait_for_it, name=WAITS_FOR_CLUSTER, daemon=True)
        del self.waiting[node]
        self.running[node], node.state = _Running(job, granted, thread), "running"
        self.on_change(node)
        thread.start()

    def _settle(self, node: Node, outcome: Outcome | BaseException) -> None:
        running = self.running[node]
        running.thread.join()
        with contextlib.suppress(OSError):
            node.progress = running.job.work.read_json("progress.json") or node.progress
        if isinstance(outcome, Outcome):
            try:
                node.result = self.store.commit(node.id, running.job.output, self._manifest(node, running, outcome))
                self._end(node, "done")
            except OSError as error:
                self._fail(node, error)
        elif running.cancelled:
            with contextlib.suppress(OSError):  # its progress stays on record; its checkpoints would only fill the disk
                for name in set(running.job.work.names()) - {"stamp.json", "progress.json"}:
                    running.job.work.delete(name)
            self._end(node, "cancelled")
        elif isinstance(outcome, LostWorkerError) and self._may_retry(node):
            self._end(node, "to run", "a worker was lost; trying again")
            self.waiting = {node: None} | self.waiting
        else:
            self._fail(node, outcome)

    def _may_retry(self, node: Node) -> bool:
        losses, epochs_before = self._losses.get(node, (0, 0))
        epochs = len(node.progress.get("history", ()))
        self._losses[node] = (1 if epochs > epochs_before else losses + 1), epochs
        return self._losses[node][0] < ATTEMPTS

    def _fail(self, node: Node, error: BaseException) -> None:
        cause, trace = f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))
        if isinstance(error, StepError):
            cause, trace = error.cause, error.trace
        elif isinstance(error, LostWorkerError):
            cause = f"Its workers died {ATTEMPTS} times in a row. The system may be killing them for memory."
        with contextlib.suppress(OSError):
            self.store.new_attempt(node.id)  # drops the partial output, which may be what filled the disk
            (self.store.root / "logs").write(f"{node.id}.log", redacted(f"{node.name}\n{cause}\n\n{trace}").encode())
        self._end(node, "failed", redacted(cause.strip().partition("\n")[0]))

    def _manifest(self, node: Node, running: _Running, outcome: Outcome) -> Facts:
        pace, amount = node.step.pace()
        return {
            "label": node.step.label,
            "stamp": node.stamp,
            "input_stamps": [source.stamp for source in node.inputs],
            "identity": node.identity,
            "facts": outcome.facts,
            "finished": datetime.datetime.now(datetime.UTC).isoformat(),
            "seconds": outcome.facts.get("seconds", outcome.seconds),  # a resumed step knows its earlier time
            "hardware": outcome.hardware,
            "resources": vars(running.granted),
            "pace": {"key": digest(pace)[:12], "amount": amount},
            "provenance": self.provenance,
        }
