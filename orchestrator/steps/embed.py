from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from safetensors.numpy import save

from orchestrator.engine.step import Facts, Job, Needs, Step
from orchestrator.steps.fitting import WEIGHTS
from orchestrator.steps.inputs import Inputs, stored_windows
from orchestrator.steps.sizes import worker_bytes
from orchestrator.steps.train import Weighted

EMBEDDINGS = "embeddings.safetensors"


@dataclass(frozen=True, eq=False, kw_only=True)
class Embed(Step):
    """One unit vector for each record."""

    kind = "embed"
    model: Weighted
    windows: Inputs
    on_gpu: bool

    def run(self, job: Job) -> Facts:
        from ecgclip_core.model.clip import record_embeddings, window_embeddings
        from ecgclip_core.model.weights import WeightsFile

        with job.results[self.model].files.on_disk(WEIGHTS) as path:
            model = WeightsFile(path, self.model.spec).model().to(job.device)
        windows = stored_windows(job.results[self.windows])
        embeddings = record_embeddings(window_embeddings(model, windows.batches()), windows.owners)
        job.output.write(EMBEDDINGS, save({"embeddings": embeddings}))
        return {}

    def needs(self) -> Needs:
        return Needs(gpus=int(self.on_gpu))

    def memory_bytes(self) -> int:
        return worker_bytes(self.model.disk_bytes())

    def disk_bytes(self) -> int:
        return len(self.windows.records.value) * 2048

    def pace(self) -> tuple[Any, float]:
        return (repr(self.model.spec.encoder), self.on_gpu), len(self.windows.records.value)
