"""Runs nodes side by side as resources allow. A step never waits for another while it holds any, so none deadlocks."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import redacted
from orchestrator.engine.attempts import Attempts
from orchestrator.engine.demand import GPU_SHARES, Demand, Peak
from orchestrator.engine.outcome import ClusterLostError, Outcome, StepError
from orchestrator.engine.placement import MAX_GROUPS, fits_one_machine, groups_at_once, place, room_for, within_memory
from orchestrator.engine.plan import Node
from orchestrator.engine.progress import PROGRESS
from orchestrator.engine.step import DatasetStep, GroupStep, Job, Needs, Step

ATTEMPTS = 4  # in a row without progress, when the fault may not be the step's
MAX_QUEUED = 4  # beyond what the cluster can hold: the demand that an autoscaler sees
NODE_GRACE_S = 120  # for a lost node to come back, when what remains cannot hold a step
ALL_MEMORY = 1 << 50
TAKEN_OVER = "another driver took it over while this one was suspended"
LOOK_EVERY_S = 0.5  # at the claims, while another driver runs a step that this one needs


class Cluster(Protocol):
    def machines(self) -> list[Needs]:
        """The CPUs, GPUs and memory of each node."""

    def start(self, job: Job, granted: Needs) -> Callable[[], Outcome]:
        """Returns at once. What it returns runs the job, and is called on another thread."""

    def warm(self, needs: Needs) -> bool:
        """Whether a group of such workers has just come free."""

    def rest(self) -> None:
        """Lets go of the groups that got no new job."""


@dataclass
class _Running:
    job: Job
    granted: Needs
    thread: threading.Thread
    cancelled: bool = False
    lost: bool = False  # its claim has gone to another driver
    had_company: bool = False


class Scheduler:
    """Driven by `tick` from one thread. Each running step has a thread that only waits for the cluster."""

    def __init__(
        self, attempts: Attempts, cluster: Cluster, on_change: Callable[[Node], None], *, wait: bool = False
    ) -> None:
        self.attempts, self.cluster, self.on_change = attempts, cluster, on_change
        self.wait, self.demand, self._looked_at = wait, Demand(), 0.0
        self.waiting: dict[Node, None] = {}
        self.running: dict[Node, _Running] = {}
        self._finished: queue.SimpleQueue[tuple[Node, Outcome | BaseException]] = queue.SimpleQueue()
        self._pausing: dict[Node, _Running] = {}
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

    def at_once(self, step: Step) -> int:
        """How many such steps the cluster can hold."""
        machines = self.cluster.machines()
        needs = within_memory(replace(self.demand.needs(step), gpus=self.demand.least_gpu(step)), machines)
        return groups_at_once(needs, machines)

    def tick(self, timeout_s: float = 0.5) -> None:
        if time.monotonic() - self._looked_at > LOOK_EVERY_S:
            with contextlib.suppress(OSError):
                self._look_at_claims()
            self._looked_at = time.monotonic()
        if self._launch():
            timeout_s = 0
        else:
            self.cluster.rest()
        with contextlib.suppress(queue.Empty):
            self._conclude(*self._finished.get(timeout=timeout_s))
        for node, running in self.running.items():
            _read_progress(node, running)

    def _look_at_claims(self) -> None:
        own = self.attempts.lease.own()
        for node, running in self.running.items():
            if node.id not in own and not running.lost:
                running.lost = True
                running.job.reporter.give("cancel")
        awaited = [node for node in self.waiting if node.elsewhere]
        claimed = self.attempts.lease.of_others() if awaited else {}
        for node in awaited:
            self.attempts.plan.catch_up(node)
            if node.result:
                self._end(node, "cached")
            elif node.id not in claimed:
                node.state, node.elsewhere = "to run", ""

    def cancel(self, node: Node) -> None:
        if node in self.running:
            self.running[node].cancelled = True
            self.running[node].job.reporter.give("cancel")
        elif node in self.waiting:
            self._end(node, "cancelled")

    def stop(self) -> None:
        """Gives up on what is running, and asks training to write a checkpoint first."""
        for node, running in list(self.running.items()):
            if isinstance(node.step, GroupStep) and not running.cancelled and not running.lost:
                with contextlib.suppress(OSError):
                    running.job.reporter.give("pause")
                    if running.job.work.read_json(PROGRESS):  # else it has taken no step yet
                        self._pausing[node] = running
            self._end(node, "stopped")
        for node in self.waiting:
            node.state = "to run"
        self.waiting.clear()

    def await_checkpoints(self, patience_s: float, say: Callable[[str], None]) -> None:
        """After `stop`. A model that ends meanwhile is kept."""
        deadline, unsaved = time.monotonic() + patience_s, dict(self._pausing)
        if self._pausing:
            say("Waiting for models to write checkpoints. Ctrl-C leaves without them.")
        with contextlib.suppress(queue.Empty):
            while self._pausing:
                node, outcome = self._finished.get(timeout=max(deadline - time.monotonic(), 0))
                running = self._pausing.pop(node, None)
                if running and isinstance(outcome, Outcome):
                    self._commit(node, running, outcome)
                if node.result or (isinstance(outcome, StepError) and outcome.fault == "paused"):
                    unsaved.pop(node, None)
        for node in unsaved:
            say(f"{node.name} wrote no new checkpoint, and will resume from its last, if it has one.")

    def _end(self, node: Node, state: Any, cause: str = "") -> None:
        self.waiting.pop(node, None)
        self.running.pop(node, None)
        node.state, node.cause, node.elsewhere = state, cause, ""
        self.on_change(node)

    def _starts_cold(self, node: Node) -> bool:
        return not (isinstance(node.step, GroupStep) and self.cluster.warm(node.step.needs()))

    def _ready(self) -> list[Node]:
        for node in list(self.waiting):
            if failed := next((source for source in node.inputs if source.state in ("failed", "blocked")), None):
                self._end(node, "blocked", failed.cause if failed.state == "blocked" else f"{failed.name} failed")
        ready = (node for node in self.waiting if not node.elsewhere and all(one.result for one in node.inputs))
        return sorted(ready, key=self._starts_cold)

    def _free(self, machines: Sequence[Needs]) -> tuple[list[Needs], int]:
        """What the running steps leave of each machine, and how many of them have found no room yet."""
        free, queued = list(machines), 0
        for node, running in self.running.items():
            left = place(running.granted, free, together=_stays_together(node.step, running.granted, machines))
            free, queued = left or free, queued + (left is None)
        return free, queued

    def _launch(self) -> bool:
        """Returns whether it found results of other drivers, after which more steps may be ready."""
        machines, ready = self.cluster.machines(), self._ready()
        free, queued = self._free(machines)
        models = [self.demand.needs(node.step) for node in ready if isinstance(node.step, GroupStep)]
        gpus_wanted = sum(needs.workers * needs.gpus for needs in models)
        # Ray fills one GPU before it starts on the next, so they are shared only when there are too few.
        free_gpus = sum(machine.gpus for machine in free)
        share = next((share for share in (1, *GPU_SHARES) if share * gpus_wanted <= free_gpus), GPU_SHARES[-1])
        groups = sum(isinstance(node.step, GroupStep) for node in self.running)
        for node in ready:
            if not self.wait and machines and not any(machine.cpus for machine in free):
                break
            step, needs = node.step, self.demand.needs(node.step)
            if self._losses.get(node, (0, 0))[0] == ATTEMPTS - 1:
                needs = replace(needs, memory=ALL_MEMORY)  # whatever the cause seemed to be, the last try is alone
            if isinstance(step, GroupStep) and groups >= MAX_GROUPS:
                continue
            if not self.wait and not self._has_home(node, machines):
                continue
            needs = within_memory(replace(needs, gpus=max(self.demand.least_gpu(step), share * needs.gpus)), machines)
            if isinstance(step, DatasetStep):
                needs = replace(needs, workers=max(1, min(step.blocks(), room_for(needs, free))))
            left = place(needs, free, together=_stays_together(step, needs, machines))
            if (left or (self.wait and queued < MAX_QUEUED)) and self._start(node, needs):
                free, queued, groups = left or free, queued + (left is None), groups + isinstance(step, GroupStep)
        return any(node.result for node in ready)

    def _has_home(self, node: Node, machines: Sequence[Needs]) -> bool:
        needs = node.step.needs()
        if room_for(needs, machines) >= needs.workers:
            self._homeless_since.pop(node, None)
            return True
        if time.monotonic() - self._homeless_since.setdefault(node, time.monotonic()) > NODE_GRACE_S:
            self._end(node, "failed", "The cluster has lost the nodes that this step needs.")
        return False

    def _start(self, node: Node, granted: Needs) -> bool:
        try:
            job = self.attempts.begin(node)
        except (OSError, InputError) as error:
            self._fail(node, None, error)
            return False
        if job is None:
            if node.result:
                self._end(node, "cached")
            elif node.elsewhere:
                node.state = "running"
                self.on_change(node)
            return False
        execute = self.cluster.start(job, granted)

        def wait_for_it() -> None:
            try:
                self._finished.put((node, execute()))
            except BaseException as error:
                self._finished.put((node, error))

        thread = threading.Thread(target=wait_for_it, daemon=True)
        del self.waiting[node]
        self.running[node], node.state = _Running(job, granted, thread), "running"
        for running in self.running.values():
            running.had_company |= len(self.running) > 1
        self.on_change(node)
        thread.start()
        return True

    def _conclude(self, node: Node, outcome: Outcome | BaseException) -> None:
        if isinstance(outcome, ClusterLostError):
            self._finished.put((node, outcome))  # for `await_checkpoints`
            raise outcome
        running = self.running[node]
        running.thread.join()
        _read_progress(node, running)
        with contextlib.suppress(OSError):
            running.lost |= not self.attempts.lease.holds(node.id)
        if running.lost and not running.cancelled:
            self._try_again(node, running, TAKEN_OVER)
        elif isinstance(outcome, Outcome):
            self._commit(node, running, outcome)
        elif running.cancelled:
            self.attempts.abandon(node, running.job, with_checkpoints=True)  # its progress stays on record
            self._end(node, "cancelled")
        elif isinstance(outcome, StepError) and _may_pass(outcome, running):
            self._retry(node, running, outcome)
        else:
            self._fail(node, running.job, outcome)

    def _commit(self, node: Node, running: _Running, outcome: Outcome) -> None:
        self.demand.learn(node.step, outcome.peak)
        try:
            if self.attempts.commit(node, running.job, running.granted, outcome):
                self._end(node, "done")
            else:
                self._try_again(node, running, TAKEN_OVER)
        except (OSError, InputError) as error:
            self._fail(node, running.job, error)

    def _retry(self, node: Node, running: _Running, error: StepError) -> None:
        losses, furthest = self._losses.get(node, (0, 0))
        reached = node.progress.get("saved", 0)
        losses = 1 if reached > furthest else losses + 1
        self._losses[node] = losses, max(reached, furthest)
        if losses == ATTEMPTS:
            cause = f"{error.cause} That happened {ATTEMPTS} times in a row."
            self._fail(node, running.job, StepError(cause, error.trace))
            return
        if error.fault != "passing":
            self.demand.learn(node.step, Peak(running.granted.memory * (2 if error.fault == "memory" else 0)))
        self._try_again(node, running, _first_line(error.cause) if error.fault == "passing" else "it needs more room")

    def _try_again(self, node: Node, running: _Running, cause: str) -> None:
        self.attempts.abandon(node, running.job)
        self._end(node, "to run", cause)
        self.waiting = {node: None} | self.waiting

    def _fail(self, node: Node, job: Job | None, error: BaseException) -> None:
        self.attempts.abandon(node, job)
        self._end(node, "failed", _first_line(self.attempts.log(node, error)))


def _stays_together(step: Step, needs: Needs, machines: Sequence[Needs]) -> bool:
    return isinstance(step, GroupStep) and fits_one_machine(needs, machines)


def _may_pass(error: StepError, running: _Running) -> bool:
    crowded = {"memory": running.had_company, "gpu memory": 0 < running.granted.gpus < 1}
    return error.fault == "passing" or crowded.get(error.fault, False)


def _read_progress(node: Node, running: _Running) -> None:
    with contextlib.suppress(OSError):
        node.progress = running.job.work.read_json(PROGRESS) or node.progress


def _first_line(cause: str) -> str:
    return redacted(cause.strip().partition("\n")[0])
