"""The one binding of the training loop to Ray Train."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ecgclip_core.errors import InputError
from ecgclip_core.training.settings import Training
from orchestrator.engine.step import Facts, GroupStep, Job, Needs

if TYPE_CHECKING:
    from ecgclip_core.training.loop import Progress, Task

WEIGHTS = "weights.safetensors"


@contextlib.contextmanager
def building(label: str) -> Iterator[None]:
    """Around a trial build of a model, while the study is planned."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f'The ECG encoder of "{label}" cannot be built for its input: {error}') from error


@dataclass(frozen=True, eq=False, kw_only=True)
class FitStep(GroupStep):
    kind = "train"
    training: Training

    def task(self, job: Job) -> Task:
        raise NotImplementedError

    def weights(self, job: Job, task: Any) -> bytes:
        """The file that is kept, once the task's model holds its best epoch. Called in the first worker."""
        raise NotImplementedError

    def run(self, job: Job) -> Facts:
        import torch

        from ecgclip_core.training.loop import fit
        from ecgclip_core.training.workers import rank_and_count

        torch.manual_seed(self.training.seed)
        task, leads = self.task(job), rank_and_count()[0] == 0

        def watch(progress: Progress) -> None:
            if leads:
                job.report(progress.share, {"history": progress.history}, now=progress.epoch_ended)

        state = fit(task, self.training, torch.device(job.device), job.work, watch)
        if leads:
            job.output.write(WEIGHTS, self.weights(job, task))
        return {
            "history": state.history,
            "best_epoch": state.best_epoch(),
            "parameters": sum(parameter.numel() for parameter in task.model.parameters()),
            "examples": task.size,
            "seconds": sum(epoch["seconds"] for epoch in state.history),  # with those before any interruption
        }

    def needs(self) -> Needs:
        return Needs(self.training.workers, self.training.threads, int(self.training.device == "gpu"))
