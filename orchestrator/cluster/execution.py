"""Runs a step on Ray: as a task, a Ray Data pipeline or a Ray Train job."""

from __future__ import annotations

import concurrent.futures
import contextlib
import re
import secrets
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ecgclip_core.errors import InputError
from ecgclip_core.model.hub import HubModel
from orchestrator.cluster.datasets import blocks_of
from orchestrator.cluster.interruption import SIGNAL_DELAY_S
from orchestrator.cluster.link import Link
from orchestrator.cluster.quiet import Log, chatter_to
from orchestrator.cluster.remote import JobMessage
from orchestrator.cluster.session import Session, prepare_environment, snapshot
from orchestrator.cluster.supply import Origin
from orchestrator.engine.outcome import ClusterLostError, Outcome, StepError
from orchestrator.engine.placement import fits_one_machine
from orchestrator.engine.shipment import packed
from orchestrator.engine.step import DatasetStep, GroupStep, Job, Needs
from orchestrator.engine.store import Store

# After a longer job a fresh start costs little, and lets its results be measured before the next one begins.
REUSE_UNDER_S = 300
REHEARSALS = "ecgclip doctor"


@dataclass(frozen=True)
class _Group:
    name: str  # of its Ray Train run
    needs: Needs  # without memory, which does not keep a group from taking another job


class RayCluster:
    def __init__(self, link: Link, session: Session) -> None:
        self.link, self.session = link, session
        self._idle: list[_Group] = []
        self._ending: list[concurrent.futures.Future[None]] = []
        self._machines: list[Needs] = link.submit("machines").result()
        self._asked = time.monotonic(), link.submit("machines")

    def machines(self) -> list[Needs]:
        """As of a second ago. It never waits, since Ray answers late or never when its head is going."""
        asked_at, answer = self._asked
        if answer.done():
            with contextlib.suppress(StepError):
                self._machines = answer.result()
            if time.monotonic() - asked_at > 1:
                self._asked = time.monotonic(), self.link.submit("machines")
        return self._machines

    def origin(self, models: Iterable[Any]) -> Origin:
        return Origin(self.session.node_id, {one: str(one.folder()) for one in models if isinstance(one, HubModel)})

    def start_tuning(self, options: dict[str, Any]) -> None:
        self.link.submit("start_tuning", options).result()

    def tuning_news(self) -> Any:
        return self.link.submit("tuning_news").result()

    def warm(self, needs: Needs) -> bool:
        return any(group.needs == needs for group in self._idle)

    def rest(self) -> None:
        while self._idle:
            self._end(self._idle.pop())

    def _end(self, group: _Group) -> None:
        self._ending.append(self.link.submit("end_group", group.name))

    def wind_down(self) -> None:
        """Once no job is left: lets Ray Train mark its runs as finished."""
        self.rest()
        concurrent.futures.wait(self._ending, 30)

    def start(self, job: Job, granted: Needs) -> Callable[[], Outcome]:
        if isinstance(job.step, DatasetStep):
            return partial(self._map, job, job.step, granted)
        if not isinstance(job.step, GroupStep):
            return lambda: self._outcome("run_task", f"{job.step.kind} {job.step.label}", self._message(job), granted)
        shape = replace(granted, memory=0)
        group = next((group for group in self._idle if group.needs == shape), None)
        if group:
            self._idle.remove(group)
        # Ray Train's controller fails on a name that is not ASCII.
        label = re.sub(r"(?a)[^\w.=-]+", "_", REHEARSALS if job.rehearsal else job.step.label).strip("_.")[:56]
        group = group or _Group(f"{label}-{secrets.token_hex(3)}", shape)
        return partial(self._train, job, granted, group, fits_one_machine(granted, self.machines()))

    def _message(self, job: Job) -> bytes:
        return packed(JobMessage(job, self.origin(job.step.loads())), job.shipment)

    def _outcome(self, method: str, *arguments: Any) -> Outcome:
        outcome = self.link.submit(method, *arguments).result()
        if isinstance(outcome, StepError):
            raise outcome
        return outcome

    def _map(self, job: Job, step: DatasetStep, granted: Needs) -> Outcome:
        blocks, stages = blocks_of(step.rows(), step.rows_per_block), packed(step.stages(job), job.shipment)
        return replace(self._outcome("run_dataset", blocks, stages, granted, job.reporter), facts=step.run(job))

    def _train(self, job: Job, granted: Needs, group: _Group, together: bool) -> Outcome:
        try:
            outcome = self._outcome("run_group", group.name, self._message(job), granted, together)
        except BaseException:
            self._end(group)
            raise
        # A run cannot be renamed, so where a dashboard shows runs, each model has its own.
        if job.rehearsal or (outcome.seconds < REUSE_UNDER_S and not self.session.has_dashboard):
            self._idle.append(group)
        else:
            self._end(group)
        return outcome


@contextlib.contextmanager
def ray_cluster(store: Store) -> Iterator[RayCluster]:
    """The cluster that the job was submitted to, or a private one. What libraries print meanwhile goes to a log."""
    prepare_environment()
    log = Log(store.local / "logs" / "ray.log")
    with (
        chatter_to(log),
        tempfile.TemporaryDirectory(prefix="ecgclip-", ignore_cleanup_errors=True) as scratch,
        contextlib.closing(Link(log, scratch)) as link,
    ):
        code, bookkeeping = snapshot(Path(scratch, "code")), f"ray-{secrets.token_hex(4)}"
        try:
            yield RayCluster(link, link.submit("connect", code, Path(scratch), store.work / bookkeeping).result())
        except (ClusterLostError, StepError) as error:
            time.sleep(SIGNAL_DELAY_S)
            cause = error.cause if isinstance(error, StepError) else error
            raise InputError(f"The study could not start: {cause}") from None
        finally:
            with contextlib.suppress(OSError):
                store.work.delete(bookkeeping)
