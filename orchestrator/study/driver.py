"""Runs a study: plans it, has Ray compute what the store lacks, and keeps MLflow up to date."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ecgclip_core.errors import InputError
from ecgclip_core.settings import suggestion
from orchestrator.cluster.interruption import Interruption, interruptible
from orchestrator.cluster.quiet import chatter_to
from orchestrator.cluster.session import ray_session
from orchestrator.engine.identity import user_modules
from orchestrator.engine.journal import explain_changes
from orchestrator.engine.lease import Lease
from orchestrator.engine.plan import Node, Plan, matches
from orchestrator.engine.provenance import versions
from orchestrator.engine.scheduler import Scheduler, room_for
from orchestrator.engine.step import Needs
from orchestrator.engine.store import Store
from orchestrator.study.cohorts import Cohorts
from orchestrator.study.options import Options
from orchestrator.study.program import Program
from orchestrator.study.recorder import Recorder

Compile = Callable[[Plan, Cohorts], Program]


class Display(Protocol):
    def say(self, line: str) -> None: ...
    def planned(self, plan: Plan, to_run: Sequence[Node]) -> None: ...
    def changed(self, node: Node) -> None: ...
    def progress(self, scheduler: Scheduler) -> None: ...


@dataclass(frozen=True)
class Ending:
    key: str  # of the study's run
    failed: Sequence[Node]
    stopped: str  # why the study ended early, or ""
    interrupted: bool
    tracking_error: str


def planned(compile_: Compile, store: Store, options: Options, display: Display) -> tuple[Plan, Program, list[Node]]:
    plan = Plan(store, force=options.force, keep_stale=options.keep_stale)
    program = compile_(plan, Cohorts(options, store.local / "cache", display.say))
    to_run = plan.to_run(program.targets)
    for pattern in options.force:
        if not any(matches([pattern], node.step.kind, node.name, node.id) for node in plan.nodes.values()):
            known = {name for node in plan.nodes.values() for name in (node.step.kind, node.name)}
            raise InputError(f'--force "{pattern}" matches no step. {suggestion(pattern, known)}')
    names = set(program.cohorts.names())
    if not options.validation_only and (unknown := set(options.accept_partial) - names):
        raise InputError(
            f'--accept-partial "{min(unknown)}" is not a cohort of this study. {suggestion(min(unknown), names)}'
        )
    explain_changes(plan, program.name, options.preset)
    return plan, program, to_run


def run_study(compile_: Compile, store: Store, options: Options, display: Display) -> Ending:
    deadline = time.monotonic() + options.max_hours * 3600 if options.max_hours else None
    with Lease(store).held(display.say) as lease:
        plan, program, to_run = planned(compile_, store, options, display)
        display.planned(plan, to_run)
        recorder, stopped, interruption = Recorder(plan, program, to_run, lease, display.say), "", Interruption()
        upcoming = plan.to_run(program.upcoming())
        if program.upcoming():
            display.say("More steps follow as the study proposes them.")
        try:
            if to_run or program.upcoming():
                with _scheduler(store, lease, options, display, to_run, [*to_run, *upcoming]) as scheduler:
                    stopped = _drive(
                        scheduler,
                        program,
                        recorder,
                        display,
                        interruption,
                        lambda: _reason_to_stop(interruption, deadline, lease),
                    )
            else:
                recorder.end(early=False)
        finally:
            tracking_error = recorder.wait()
    failed = [node for node in plan.nodes.values() if node.state == "failed"]
    return Ending(recorder.about["key"], failed, stopped, interruption.requested, tracking_error)


def _drive(
    scheduler: Scheduler,
    program: Program,
    recorder: Recorder,
    display: Display,
    interruption: Interruption,
    reason_to_stop: Callable[[], str],
) -> str:
    """Returns why it stopped early, or ""."""
    finished = False
    with interruptible(interruption):
        try:
            while scheduler.busy or program.upcoming():
                if reason := reason_to_stop():
                    return reason
                program.advance(scheduler)
                scheduler.tick()
                display.progress(scheduler)
                recorder.now_and_then()
            finished = True
            return ""
        finally:
            scheduler.abandon()
            recorder.end(early=not finished)
            display.progress(scheduler)


def _reason_to_stop(interruption: Interruption, deadline: float | None, lease: Lease) -> str:
    if interruption.requested:
        return "it was interrupted"
    if deadline and time.monotonic() > deadline:
        return "--max-hours has passed"
    return "another driver took the store while this one was suspended" if lease.lost else ""


@contextlib.contextmanager
def _scheduler(
    store: Store, lease: Lease, options: Options, display: Display, to_run: Sequence[Node], expected: Sequence[Node]
) -> Iterator[Scheduler]:
    _refuse_small_disk(store, expected)
    with chatter_to(store.local / "logs" / "ray.log"), ray_session(user_modules()):
        from orchestrator.cluster.execution import RayCluster

        cluster = RayCluster(store.work)
        if not options.wait_for_resources:
            _refuse_unplaceable(expected, cluster.machines())
        cluster.refuse_blind_nodes(lease, sorted({file for node in expected for file in node.step.reads()}))
        for node in expected:
            node.step.check()
        provenance: dict[str, Any] = {
            "command": options.command,
            "public_command": options.public_command,
            "versions": versions(),
        }
        scheduler = Scheduler(store, cluster, provenance, display.changed, wait=options.wait_for_resources)
        scheduler.add(to_run)
        yield scheduler
        if not scheduler.abandoned:
            cluster.close()


def _refuse_unplaceable(nodes: Sequence[Node], machines: list[Needs]) -> None:
    for node in sorted(nodes, key=lambda node: -node.step.needs().workers):
        needs = node.step.needs()
        if room_for(needs, machines) < needs.workers:
            cpus, gpus = sum(m.cpus for m in machines), sum(m.gpus for m in machines)
            wanted = f"{needs.workers * needs.gpus} GPUs and " * bool(needs.gpus) + f"{needs.workers * needs.cpus} CPUs"
            one = "--set train.workers=1" + " --set train.gradient_checkpointing=true" * bool(needs.gpus)
            raise InputError(
                f'"{node.name}" needs {wanted}, but the cluster has {gpus} GPUs and {cpus} CPUs. Without GPUs, use --preset cpu. '
                f"With one device, use {one}. If the cluster grows on demand, use --wait-for-resources."
            )


def _refuse_small_disk(store: Store, nodes: Sequence[Node]) -> None:
    needed = sum(node.step.disk_bytes() for node in nodes)
    if store.root.is_local and needed > (free := shutil.disk_usage(store.local).free):
        raise InputError(
            f"This run will write about {needed / 1e6:,.0f} MB to {store.root}, where {free / 1e6:,.0f} MB are free. "
            "Make room, for instance with `ecgclip gc`, or name another --store."
        )
