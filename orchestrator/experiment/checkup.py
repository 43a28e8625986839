"""Tries what a study needs before any of it runs: the cluster's size, the models, the disk, each node, and a real step."""

from __future__ import annotations

import contextlib
import math
import secrets
import shutil
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import redacted
from orchestrator.cluster.allocation import in_job
from orchestrator.cluster.execution import RayCluster
from orchestrator.cluster.node_checks import STUDY, TOKEN, Finding, Wanted
from orchestrator.engine.demand import Demand
from orchestrator.engine.folder import Folder
from orchestrator.engine.forecast import duration_text
from orchestrator.engine.outcome import Outcome, StepError
from orchestrator.engine.placement import groups_at_once, within_memory
from orchestrator.engine.plan import Node, Plan
from orchestrator.engine.step import GroupStep, Job, Needs
from orchestrator.engine.store import Store

MOST_REHEARSALS = 8  # kinds of model, the largest first


def disk_needs(nodes: Sequence[Node], at_once: int = 1) -> tuple[int, int]:
    """For results, and for the checkpoints of the largest models that may train side by side."""
    work = sorted((node.step.work_bytes() for node in nodes), reverse=True)
    return sum(node.step.disk_bytes() for node in nodes), sum(work[:at_once])


@dataclass
class Checkup:
    """`ecgclip doctor` is `thorough`. A study tries devices and models only if it uses GPUs."""

    plan: Plan
    cluster: RayCluster
    nodes: Sequence[Node]  # the steps that are expected to run
    demand: Demand
    say: Callable[[str], None]
    thorough: bool = False
    wait: bool = False

    @property
    def store(self) -> Store:
        return self.plan.store

    def findings(self) -> Generator[Finding, None, None]:
        """In an order in which a problem comes before its consequences. Models are rehearsed only if there is none."""
        uses_gpus, sound = any(node.step.needs().gpus for node in self.nodes), True
        with self._scratch() as scratch:
            for check in (self._size, self._steps, self._disk, lambda: self._machines(scratch, uses_gpus)):
                for finding in check():
                    sound &= finding.verdict != "problem"
                    yield finding
            if sound and (uses_gpus or self.thorough):
                yield from self._rehearsals(scratch)

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Folder]:
        name = f"checkup-{secrets.token_hex(4)}"
        (self.store.work / name).write(TOKEN, b"")
        try:
            yield self.store.work / name
        finally:
            with contextlib.suppress(OSError):
                self.store.work.delete(name)

    def _size(self) -> Iterator[Finding]:
        machines = self.cluster.machines()
        cpus, gpus = sum(m.cpus for m in machines), sum(m.gpus for m in machines)
        has = f"the cluster has {gpus} GPUs and {cpus} CPUs"
        for node in sorted(self.nodes, key=lambda node: -node.step.needs().workers):
            needs = node.step.needs()
            if not self.wait and not groups_at_once(needs, machines):
                wanted, one = f"{needs.workers * needs.cpus} CPUs", "--set train.workers=1"
                if needs.gpus:
                    wanted = f"{needs.workers * needs.gpus} GPUs and {wanted}"
                    one += f" --set train.accumulate={needs.workers}" if needs.workers > 1 else ""
                advice = "Without GPUs, use --preset cpu. " if needs.gpus and not gpus else ""
                advice += f"With one device, use {one}. " if needs.workers > 1 else ""
                if in_job():
                    advice += "Ask SLURM for more with --gpus-per-node and --cpus-per-task."
                else:
                    advice += "If the cluster grows on demand, use --wait-for-resources."
                yield Finding(STUDY, "cluster", "problem", f'"{node.name}" needs {wanted}, but {has}. {advice}')
                return
        yield Finding(STUDY, "cluster", "ok", f"On {len(machines)} node{'' if len(machines) == 1 else 's'}, {has}.")

    def _steps(self) -> Iterator[Finding]:
        """This also downloads the pretrained models."""
        causes = set()
        for node in self.nodes:
            try:
                self.cluster.origin(node.step.loads())
                node.step.check()
            except InputError as error:
                if str(error) not in causes:
                    causes.add(str(error))
                    yield Finding(STUDY, "models", "problem", str(error))
        if not causes and self.nodes:
            yield Finding(STUDY, "models", "ok", "Each can be built.")

    def _disk(self) -> Iterator[Finding]:
        if not self.store.root.is_local or not self.nodes:
            return
        machines = self.cluster.machines()
        trained = (node.step for node in self.nodes if isinstance(node.step, GroupStep))
        results, work = disk_needs(self.nodes, max([1, *(groups_at_once(step.needs(), machines) for step in trained)]))
        free = shutil.disk_usage(self.store.local).free
        # What an earlier run's checkpoints take up is used again.
        started = set(self.store.work.names())
        held = sum(sum((self.store.work / node.id).sizes().values()) for node in self.nodes if node.id in started)
        detail = (
            f"This run will write about {math.ceil(results / 1e6):,} MB of results to {self.store.root}, and up to "
            f"{math.ceil(work / 1e6):,} MB of checkpoints at a time. {free / 1e6:,.0f} MB are free."
        )
        if results + max(work - held, 0) > free:
            advice = "Make room, for instance with `ecgclip gc`, or name another --store."
            yield Finding(STUDY, "disk", "problem", f"{detail} {advice}")
        else:
            yield Finding(STUDY, "disk", "ok", detail)

    def _machines(self, scratch: Folder, uses_gpus: bool) -> Iterator[Finding]:
        loaded = {model for node in self.nodes for model in node.step.loads()}
        folders = {model for model in loaded if isinstance(model, Path)}
        files = {file for node in self.nodes for file in node.step.reads()} | set(map(str, folders))
        origin = self.cluster.origin(model for model in loaded - folders if not model.lacking())
        if uses_gpus or self.thorough:
            self.say("Checking each node.")
        wanted = Wanted(scratch, sorted(files), origin, "all" if self.thorough else "gpus" if uses_gpus else "none")
        yield from self.cluster.link.submit("check_nodes", wanted).result()

    def _rehearse(self, step: GroupStep, scratch: Folder) -> Outcome:
        needs = within_memory(self.demand.needs(step), self.cluster.machines())
        if not self.cluster.warm(step.needs()):
            self.cluster.rest()
        job = Job(step, {}, scratch, scratch, rehearsal=True, shipment=self.plan.shipment(self.plan.node(step)))
        try:
            return self.cluster.start(job, needs)()
        except StepError as error:
            if error.fault != "passing":
                raise
        return self.cluster.start(job, needs)()

    def _rehearsals(self, scratch: Folder) -> Iterator[Finding]:
        machines, kinds = self.cluster.machines(), dict[str, list[Node]]()
        trained = [node for node in self.nodes if isinstance(node.step, GroupStep)]
        for node in sorted(trained, key=lambda node: -node.step.memory_bytes()):
            if groups_at_once(node.step.needs(), machines):
                kinds.setdefault(repr(node.step.pace()[0]), []).append(node)
        seconds: dict[Node, float] = {}
        for alike in list(kinds.values())[:MOST_REHEARSALS]:
            step = alike[0].step
            assert isinstance(step, GroupStep)
            self.say(f"Trying a few steps of {step.label}.")
            try:
                outcome = self._rehearse(step, scratch)
            except StepError as error:
                (self.store.root / "logs").write("doctor.log", redacted(f"{step.label}\n{error.trace}").encode())
                cause = error.cause.strip().partition("\n")[0]
                yield Finding(f'model "{step.label}"', "step", "problem", f"{cause} See logs/doctor.log in the store.")
                continue
            self.demand.learn(step, outcome.peak)
            for node in alike:
                left = node.step.pace()[1] / step.pace()[1] * (1 - node.progress.get("share", 0))
                seconds[node] = outcome.facts["seconds"] * left
            yield Finding(f'model "{step.label}"', "step", "ok", _rehearsal_text(outcome))
        if self.cluster.session.has_dashboard:
            self.cluster.rest()
        if seconds:
            yield Finding(STUDY, "forecast", "ok", _forecast_text(seconds, len(trained), machines))


def _rehearsal_text(outcome: Outcome) -> str:
    facts, memory = outcome.facts, f"{outcome.peak.memory / 1e9:.1f} GB of memory"
    if "gpu_bytes" in facts:
        memory = f"{facts['gpu_bytes'] / 1e9:.1f} GB of a GPU ({facts['gpu_share']:.0%}) and {memory}"
    return (
        f"{facts['step_seconds']:.3g} s a step on {outcome.hardware}, so about {duration_text(facts['seconds'])} for all "
        f"its steps. A worker needs {memory}."
    )


def _forecast_text(seconds: dict[Node, float], models: int, machines: Sequence[Needs]) -> str:
    needs = {node: node.step.needs() for node in seconds}
    unit = "GPU" if any(one.gpus for one in needs.values()) else "core"
    hours = sum(seconds[node] * one.workers * (one.gpus or one.cpus) for node, one in needs.items()) / 3600
    wall_s = max(*seconds.values(), sum(seconds[node] / groups_at_once(one, machines) for node, one in needs.items()))
    which = f"{models} model{'s' if models > 1 else ''}"
    which = which if len(seconds) == models else f"{len(seconds)} of the {which}"
    spent = f"{hours:,.1f} {unit} hours" if hours >= 1 else f"{60 * hours:.1f} {unit} minutes"
    return (
        f"Training {which} takes about {spent}, or {duration_text(wall_s)} on this cluster. "
        "Validation and scoring come on top."
    )
