"""The one binding of the training loop to Ray Train."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ecgclip_core.training.settings import Training
from orchestrator.engine.step import Facts, GroupStep, Job, Needs
from orchestrator.steps.sizes import loading_bytes

if TYPE_CHECKING:
    from ecgclip_core.training.loop import Progress, Task

WEIGHTS = "weights.safetensors"
CHECKPOINT_COPIES = 4  # of the trained weights: they, the optimizer's two moments, and the best so far
CHECKPOINTS_ON_DISK = 3  # two that are kept, and one that is being written


@dataclass(frozen=True, eq=False, kw_only=True)
class FitStep(GroupStep):
    kind = "train"
    training: Training

    def task(self, job: Job) -> Task:
        raise NotImplementedError

    def weights(self, job: Job, task: Any) -> bytes:
        """The file that is kept, once the task's model holds its best epoch. Called in the first worker."""
        raise NotImplementedError

    def trained_bytes(self) -> int:
        """Roughly: of the weights that training changes."""
        raise NotImplementedError

    def run(self, job: Job) -> Facts:
        import torch

        from ecgclip_core.training.checkpoints import Checkpoints
        from ecgclip_core.training.loop import fit
        from ecgclip_core.training.workers import rank_and_count

        torch.manual_seed(self.training.seed)
        task, leads, checkpoints = self.task(job), rank_and_count()[0] == 0, Checkpoints(job.work, job.checkpoint_s)

        def watch(progress: Progress) -> None:
            if leads:
                details = {"history": progress.history, "saved": checkpoints.saved_s}
                job.report(progress.share, details, now=progress.epoch_ended)
            if progress.epoch_ended and job.on_epoch:
                job.on_epoch(progress.history[-1])

        device = torch.device(job.device)
        state = fit(task, self.training, device, checkpoints, watch, lambda: job.reporter.order == "pause")
        ended = time.perf_counter()
        if leads:
            job.output.write(WEIGHTS, self.weights(job, task))
        saving_s = time.perf_counter() - ended
        return {
            "history": state.history,
            "best_epoch": state.best_epoch(),
            "parameters": sum(parameter.numel() for parameter in task.model.parameters()),
            "examples": task.size,
            "seconds": state.seconds() + saving_s,
            "checkpoint_seconds": state.checkpoint_seconds(),
        }

    def rehearse(self, job: Job) -> Facts:
        import torch

        from ecgclip_core.training.rehearsal import rehearse

        torch.manual_seed(self.training.seed)
        task = self.task(job)
        trained = sum(parameter.nbytes for parameter in task.model.parameters() if parameter.requires_grad)
        # What a checkpoint's copy and the best weights will add to the memory that was measured.
        later = {"later_bytes": (CHECKPOINT_COPIES + 1) * trained}
        return rehearse(task, self.training, torch.device(job.device)) | later

    def needs(self) -> Needs:
        return Needs(self.training.workers, self.training.threads, int(self.training.device == "gpu"))

    def memory_bytes(self) -> int:
        """On a CPU, the gradients and moments are here too. Activations are known only once it has been measured."""
        copies = CHECKPOINT_COPIES + (1 if self.training.device == "gpu" else 5)
        return loading_bytes(self.loads()) + copies * self.trained_bytes()

    def disk_bytes(self) -> int:
        return self.trained_bytes()

    def work_bytes(self) -> int:
        return CHECKPOINTS_ON_DISK * CHECKPOINT_COPIES * self.trained_bytes()

    def pace_of(self, model: Any, examples: int, work_in_each: float = 1) -> tuple[Any, float]:
        training = self.training
        steps = training.batch_size, training.accumulate, training.precision, training.gradient_checkpointing
        batch_size, _, count = training.schedule(max(examples, 1), 1)
        return repr((model, self.needs(), steps)), batch_size * count * work_in_each
