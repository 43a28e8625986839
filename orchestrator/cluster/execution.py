"""Runs a step on Ray: as a task, a Ray Data pipeline or a Ray Train job."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import ray
from ray import cloudpickle
from ray.exceptions import OutOfMemoryError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ecgclip_core.errors import InputError
from orchestrator.cluster.remote import run_parts, run_whole, what_is_hidden
from orchestrator.engine.folder import Folder
from orchestrator.engine.lease import Lease
from orchestrator.engine.scheduler import LostWorkerError, Outcome, StepError
from orchestrator.engine.step import GroupStep, Job, Needs, ShardedStep

if TYPE_CHECKING:
    from orchestrator.cluster.group import WorkerGroup

# After a longer job a fresh start costs little, and lets its results be measured before the next one begins.
REUSE_UNDER_S = 300
_importing = threading.Lock()  # Ray's libraries import each other in circles, which two threads can deadlock on


def _on(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def _working_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


class RayCluster:
    def __init__(self, scratch: Folder) -> None:
        self._whole = ray.remote(max_retries=0)(run_whole)
        self._whole_on_gpu = ray.remote(max_retries=0, max_calls=1, num_gpus=1)(run_whole)  # exits, to free its memory
        self.scratch = scratch
        self._idle: list[WorkerGroup] = []
        self._groups: list[WorkerGroup] = []
        self._machines: tuple[float, list[Needs]] = (-1e9, [])

    def machines(self) -> list[Needs]:
        if time.monotonic() - self._machines[0] > 1:
            resources = [node["Resources"] for node in _working_nodes()]
            self._machines = time.monotonic(), [Needs(1, int(r["CPU"]), int(r.get("GPU", 0))) for r in resources]
        return self._machines[1]

    def refuse_blind_nodes(self, lease: Lease, files: Sequence[str]) -> None:
        here = ray.get_runtime_context().get_node_id()
        others = [node for node in _working_nodes() if node["NodeID"] != here]
        look = ray.remote(num_cpus=0)(what_is_hidden)
        answers = [
            look.options(scheduling_strategy=_on(node["NodeID"])).remote(lease.folder, lease.name, files)
            for node in others
        ]
        for node, answer in zip(others, answers, strict=True):
            try:
                hidden = ray.get(answer)
            except RayError as error:
                raise InputError(f"The node {node['NodeManagerAddress']} cannot run ecgclip's code: {error}") from None
            if hidden:
                raise InputError(
                    f"The node {node['NodeManagerAddress']} cannot see {hidden}. Every node needs the data at the same "
                    "path, and the store in a shared folder or at an s3:// URI for which it has credentials."
                )

    def warm(self, needs: Needs) -> bool:
        return any(group.needs == needs for group in self._idle)

    def rest(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def close(self) -> None:
        """Once no job is left: waits for Ray Train to wind down."""
        self.rest()
        for group in self._groups:
            group.thread.join(30)

    def start(self, job: Job, granted: Needs) -> Callable[[], Outcome]:
        group = next(
            (group for group in self._idle if group.needs == granted and isinstance(job.step, GroupStep)), None
        )
        if group:
            self._idle.remove(group)
        return partial(self._execute, job, granted, group)

    def _execute(self, job: Job, granted: Needs, group: WorkerGroup | None) -> Outcome:
        parcel = cloudpickle.dumps(job)  # opaque, so that Ray's controllers import none of it
        try:
            if isinstance(job.step, GroupStep):
                outcome = self._train(parcel, granted, group)
            elif isinstance(job.step, ShardedStep):
                outcome = self._map(parcel, job, granted)
            else:
                task = self._whole_on_gpu if granted.gpus else self._whole
                outcome = ray.get(task.options(num_cpus=granted.cpus).remote(parcel, granted.gpus))
        except RayError as error:
            if isinstance(error, OutOfMemoryError) or "OutOfMemoryError" in str(error):
                raise StepError(
                    "Out of memory: Ray stopped its worker. Lower train.batch_size, or add memory.", str(error)
                ) from None
            raise LostWorkerError(str(error)) from error
        if isinstance(outcome, StepError):
            raise outcome
        return outcome

    def _map(self, parcel: bytes, job: Job, granted: Needs) -> Outcome | StepError:
        with _importing:
            import ray.data

        assert isinstance(job.step, ShardedStep)
        parts = job.step.parts()
        dataset = ray.data.from_items([{"id": part} for part in range(parts)], override_num_blocks=parts).map_batches(
            run_parts,
            batch_size=None,
            fn_args=(parcel,),
            compute=ray.data.TaskPoolStrategy(size=granted.workers),
            max_retries=3,
        )
        seconds, hardware = 0.0, ""
        for done, row in enumerate(dataset.iter_rows(), 1):
            if row["cause"]:
                return StepError(row["cause"], row["trace"])
            seconds, hardware = seconds + row["seconds"], row["hardware"]
            job.report(done / parts, {})
        return Outcome(job.step.run(job), seconds / granted.workers, hardware)

    def _train(self, parcel: bytes, granted: Needs, group: WorkerGroup | None) -> Outcome | StepError:
        with _importing:
            from ray.train import TrainingFailedError

            from orchestrator.cluster.group import WorkerGroup

        if group is None:
            group = WorkerGroup(granted, self.scratch)
            self._groups = [*(other for other in self._groups if other.thread.is_alive()), group]
        try:
            outcome = group.run(parcel)
        except TrainingFailedError as error:
            raise RayError(f"{error!r}: {error}") from error
        if isinstance(outcome, Outcome) and outcome.seconds < REUSE_UNDER_S:
            self._idle.append(group)
        else:
            group.close()
        return outcome
