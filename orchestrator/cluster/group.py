"""A Ray Train job whose workers can train several models in turn.

Starting Ray Train and importing PyTorch in each worker takes longer than a small model's training, so it is paid once.
"""

from __future__ import annotations

import contextlib
import itertools
import threading

import ray
from ray.exceptions import RayError
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer

from orchestrator.cluster.remote import Mailbox, pretending, run_in_group
from orchestrator.cluster.supply import on_node
from orchestrator.cluster.unpromised import release_placement_group
from orchestrator.engine.folder import Folder
from orchestrator.engine.outcome import Outcome, StepError
from orchestrator.engine.step import Needs

MIB = 1 << 20
# Short of memory, Ray may kill a controller together with its cleaner, and their CPUs would stay reserved for ever.
# So each placement group asks for an amount of memory that no other does, by which it can be released.
_marks = itertools.count(1)


class WorkerGroup:
    def __init__(self, name: str, needs: Needs, scratch: Folder, *, together: bool) -> None:
        here = on_node(ray.get_runtime_context().get_node_id())
        self.mailbox = ray.remote(num_cpus=0, scheduling_strategy=here)(Mailbox).remote()
        self.needs, self.turn, self.mark_bytes = needs, 0, max(needs.memory // MIB, 1) * MIB - next(_marks)
        self.failure: Exception | None = None
        self.thread = threading.Thread(target=self._fit, args=(name, scratch, together), daemon=True)
        self.thread.start()

    def _fit(self, name: str, scratch: Folder, together: bool) -> None:
        needs = self.needs
        resources = {"CPU": needs.cpus, "memory": self.mark_bytes} | ({"GPU": needs.gpus} if needs.gpus else {})
        try:
            # Checkpoints go to the store, and retries are the scheduler's. Ray Train's folder holds only bookkeeping.
            TorchTrainer(
                run_in_group,
                train_loop_config={"mailbox": self.mailbox, "threads": needs.cpus, "gpus": needs.gpus},
                torch_config=TorchConfig(backend="nccl" if needs.gpus and not pretending() else "gloo"),
                scaling_config=ScalingConfig(
                    num_workers=needs.workers,
                    use_gpu=needs.gpus > 0,
                    resources_per_worker=resources,
                    placement_strategy="STRICT_PACK" if together else "PACK",
                ),
                run_config=RunConfig(
                    name=name,
                    storage_path=scratch.path(),
                    storage_filesystem=scratch.filesystem,
                    failure_config=FailureConfig(max_failures=0),
                ),
            ).fit()
        except Exception as error:
            self.failure = error
            release_placement_group(self.mark_bytes)
        with contextlib.suppress(OSError):
            scratch.delete(name)

    def run(self, message: bytes) -> Outcome | StepError:
        self.mailbox.put.remote(f"job {self.turn}", message)
        answer = self.mailbox.wait_for.remote(f"outcome {self.turn}")
        self.turn += 1
        while not ray.wait([answer], timeout=0.5)[0]:
            if not self.thread.is_alive() and not ray.wait([answer], timeout=0.5)[0]:
                raise self.failure or RuntimeError("Ray Train ended without a result.")
        try:
            return ray.get(answer)
        except RayError:
            # The mailbox is gone, and its workers must not train on beside their replacements.
            release_placement_group(self.mark_bytes)
            raise

    def end(self) -> None:
        self.mailbox.put.remote(f"job {self.turn}", None)
        self.thread.join()
