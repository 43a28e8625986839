"""Runs a study: plans it, has Ray compute what the store lacks, and keeps MLflow up to date."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from ecgclip_core.errors import InputError
from ecgclip_core.settings import suggestion
from orchestrator.cluster.allocation import in_job
from orchestrator.cluster.execution import RayCluster, ray_cluster
from orchestrator.cluster.interruption import SIGNAL_DELAY_S, Interruption, interruptible
from orchestrator.cluster.node_checks import STUDY, Finding
from orchestrator.cluster.session import is_private
from orchestrator.engine.attempts import Attempts
from orchestrator.engine.demand import Demand
from orchestrator.engine.digests import digest
from orchestrator.engine.journal import Journal, explain_changes
from orchestrator.engine.lease import Lease
from orchestrator.engine.outcome import ClusterLostError, StepError
from orchestrator.engine.plan import Node, Plan, matches
from orchestrator.engine.provenance import versions
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.store import Store
from orchestrator.experiment.checkup import Checkup
from orchestrator.experiment.context import Context
from orchestrator.experiment.options import Options
from orchestrator.experiment.recorder import Recorder
from orchestrator.experiment.runner import Runner
from orchestrator.experiment.spec import Study
from orchestrator.records import Failure, StudyRecord

CHECKPOINT_PATIENCE_S = 120
OUT_OF_TIME = "--max-hours has passed"


class Display(Protocol):
    def say(self, line: str) -> None: ...
    def planned(self, plan: Plan, to_run: Sequence[Node]) -> None: ...
    def changed(self, node: Node) -> None: ...
    def progress(self, scheduler: Scheduler) -> None: ...


@dataclass(frozen=True)
class Ending:
    journal: Journal
    record: StudyRecord | None  # as MLflow holds it, unless there is a tracking error
    failed: Sequence[Failure]
    stopped: str  # why the study ended early, or ""
    interrupted: bool
    tracking_error: str

    @property
    def ran_out_of_time(self) -> bool:
        return self.stopped == OUT_OF_TIME


def plan_study(
    study: Study,
    store: Store,
    options: Options,
    display: Display,
    reserve: Callable[[str], None] = lambda name: None,
) -> tuple[Plan, Runner, list[Node]]:
    plan = Plan(
        store, force=options.force, keep_stale=options.keep_stale, keep_edited=options.keep_edited, reserve=reserve
    )
    runner = Runner(study, Context(plan, options, display.say))
    to_run = plan.to_run(runner.targets)
    for pattern in options.force:
        if not any(matches([pattern], node.step.kind, node.name, node.id) for node in plan.nodes.values()):
            known = {name for node in plan.nodes.values() for name in (node.step.kind, node.name)}
            raise InputError(f'--force "{pattern}" matches no step. {suggestion(pattern, known)}')
    theirs = {name for node in plan.nodes.values() for name in node.identity["parts"]}
    if unknown := set(options.keep_edited) - theirs:
        hint = suggestion(min(unknown), theirs) if theirs else "It has none."
        raise InputError(f'--keep-edited "{min(unknown)}" is not a component of yours in this study. {hint}')
    names = set(runner.cohorts.names())
    if not runner.options.validation_only and (unknown := set(options.accept_partial) - names):
        raise InputError(
            f'--accept-partial "{min(unknown)}" is not a cohort of this study. {suggestion(min(unknown), names)}'
        )
    explain_changes(plan, runner.name, options.preset)
    return plan, runner, to_run


def run_study(study: Study, lease: Lease, options: Options, display: Display) -> Ending:
    deadline, store = time.monotonic() + options.max_hours * 3600 if options.max_hours else None, lease.store

    def reserve(name: str, what: str = "this search") -> None:
        lease.reserve(name, lambda holder: display.say(f"Waiting for {what}, which {holder} has."))

    plan, runner, to_run = plan_study(study, store, options, display, reserve)
    display.planned(plan, to_run)
    recorder, stopped, interruption = Recorder(plan, runner, to_run, lease, display.say), "", Interruption()
    if options.exports and not recorder.about["release"]["models"]:
        raise InputError(f"The study {runner.name} trains no main model, so --export has nothing to write.")
    if obstacle := recorder.about.get("release", {}).get("obstacle"):
        if options.exports:
            raise InputError(obstacle)
        display.say(obstacle)
    expected = [*to_run, *plan.to_run(runner.upcoming())]
    if runner.upcoming():
        display.say("More steps follow as the study proposes them.")
    if any(node.step.needs().gpus for node in expected) and is_private() and not in_job():
        # Each driver's own cluster would take every GPU for free.
        gpus = digest([socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")])[:12]
        reserve(f"gpus-{gpus}", "this machine's GPUs")
    try:
        if to_run or runner.upcoming():
            with ray_cluster(store) as cluster:
                scheduler = _scheduler(plan, lease, cluster, options, display, expected)
                scheduler.add(to_run)
                with interruptible(interruption):
                    reason = partial(_reason_to_stop, interruption, deadline, lease)
                    stopped = _drive(scheduler, runner, recorder, display, reason)
                if not stopped:
                    cluster.wind_down()
        else:
            recorder.end(early=False)
    finally:
        tracking_error = recorder.wait()
    return Ending(
        recorder.journal, recorder.sync.record, runner.failures(), stopped, interruption.requested, tracking_error
    )


def examine(study: Study, store: Store, options: Options, display: Display) -> Iterator[Finding]:
    """`ecgclip doctor`. It takes no lease, so it works beside a running study."""
    plan, nodes = Plan(store), list[Node]()
    try:
        plan, runner, to_run = plan_study(study, store, options, display)
        nodes = [*to_run, *plan.to_run(runner.upcoming())] or list(plan.nodes.values())
        for source, cohort in runner.cohorts.opened.values():
            if isinstance(cohort, Exception):
                yield Finding(STUDY, source.name, "warning", str(cohort))
    except InputError as error:
        yield Finding(STUDY, "plan", "problem", str(error))
    with ray_cluster(store) as cluster:
        yield from Checkup(
            plan, cluster, nodes, Demand(), display.say, thorough=True, wait=options.wait_for_resources
        ).findings()
        cluster.wind_down()


def _scheduler(
    plan: Plan, lease: Lease, cluster: RayCluster, options: Options, display: Display, expected: Sequence[Node]
) -> Scheduler:
    """Refuses the study at the first problem."""
    provenance = {"command": options.command, "public_command": options.public_command, "versions": versions()}
    wait = options.wait_for_resources
    scheduler = Scheduler(Attempts(plan, lease, provenance, options.checkpoint_s), cluster, display.changed, wait=wait)
    checkup = Checkup(plan, cluster, expected, scheduler.demand, display.say, wait=wait)
    with contextlib.closing(checkup.findings()) as findings:
        for finding in findings:
            if finding.verdict == "problem":
                raise InputError(finding.sentence())
            if finding.verdict == "warning" or finding.check in ("step", "forecast"):
                display.say(finding.sentence())
    return scheduler


def _drive(
    scheduler: Scheduler, runner: Runner, recorder: Recorder, display: Display, reason_to_stop: Callable[[], str]
) -> str:
    """Returns why it stopped early, or ""."""
    reason: str | None = None
    try:
        while (scheduler.busy or runner.upcoming()) and not (reason := reason_to_stop() or None):
            if runner.controller:
                runner.controller.advance(scheduler)
            scheduler.tick()
            display.progress(scheduler)
            recorder.now_and_then()
        reason = reason or ""
    except (ClusterLostError, StepError) as error:  # the second is Ray Tune's
        time.sleep(SIGNAL_DELAY_S)
        reason = reason_to_stop() or (f"Ray failed: {error.cause}" if isinstance(error, StepError) else str(error))
    finally:
        scheduler.stop()
        recorder.end(early=reason != "")  # before waiting, since whoever sent a signal may soon kill
        display.progress(scheduler)
    scheduler.await_checkpoints(CHECKPOINT_PATIENCE_S, display.say)
    return reason


def _reason_to_stop(interruption: Interruption, deadline: float | None, lease: Lease) -> str:
    if interruption.requested:
        return "it was interrupted"
    if deadline and time.monotonic() > deadline:
        return OUT_OF_TIME
    with contextlib.suppress(OSError):
        if lease.has_lost_a_reservation():
            return "another driver took its search or its GPUs while this one was suspended"
    return ""
