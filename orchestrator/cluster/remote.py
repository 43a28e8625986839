"""What runs inside Ray's workers."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import itertools
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import psutil

from orchestrator.cluster.causes import is_lost_peer, step_error
from orchestrator.cluster.supply import Origin, supply
from orchestrator.engine.demand import Peak
from orchestrator.engine.outcome import Outcome, StepError
from orchestrator.engine.provenance import hardware, library_versions
from orchestrator.engine.shipment import unpacked
from orchestrator.engine.step import Facts, GroupStep, Job

PRETEND_GPUS = "ECGCLIP_PRETEND_GPUS"
PRETENDED_GPU_BYTES = 16e9
CUDA_CONTEXT_BYTES = 600e6  # what a process takes of a GPU before its first tensor


@dataclass(frozen=True)
class JobMessage:
    """It travels as bytes, so that Ray's controllers import nothing of the step."""

    job: Job
    origin: Origin | None = None


def pretending() -> bool:
    """For trying GPU scheduling without GPUs: Ray hands out pretended ones, and the work is done on CPUs."""
    return os.environ.get(PRETEND_GPUS) == "1"


def _usable(device: str) -> str:
    if device == "cpu" or pretending():
        return "cpu"
    import torch

    torch.cuda.init()  # which raises the true cause, where is_available() would only say no
    torch.cuda.reset_peak_memory_stats(device)
    return device


@contextlib.contextmanager
def _peak_memory() -> Iterator[list[int]]:
    """Without mapped files, which the system can take back."""
    process, peak, done = psutil.Process(), [0], threading.Event()

    def sample() -> None:
        while True:
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - getattr(memory, "shared", 0))
            if done.wait(0.1):
                return

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def _gpu_memory(asked: str, device: str, memory: int) -> Facts:
    if asked == "cpu":
        return {}
    if device == "cpu":
        return {"gpu_bytes": memory, "gpu_share": memory / PRETENDED_GPU_BYTES}
    cuda = sys.modules["torch"].cuda
    used = cuda.max_memory_allocated(device) + CUDA_CONTEXT_BYTES
    return {"gpu_bytes": round(used), "gpu_share": used / cuda.get_device_properties(device).total_memory}


def attempt(message: bytes, device: str, on_epoch: Callable[[Facts], None] | None = None) -> Outcome | StepError:
    """The step's own errors are returned, so that whatever Ray raises is about the worker."""
    try:
        opened: JobMessage = unpacked(message)
        job, step = opened.job, opened.job.step
        supply(step.loads(), opened.origin)
        started = time.perf_counter()
        job.device, job.on_epoch = _usable(device), on_epoch
        with _peak_memory() as memory, contextlib.closing(job.reporter):
            facts = step.rehearse(job) if job.rehearsal and isinstance(step, GroupStep) else step.run(job)
        gpu = _gpu_memory(device, job.device, memory[0])
        peak = Peak(memory[0] + facts.get("later_bytes", 0), gpu.get("gpu_share", 1))
        name = hardware(job.device) if job.device == device else f"pretended GPU ({hardware(job.device)})"
        outcome = Outcome(facts, time.perf_counter() - started, name, peak, library_versions())
        return replace(outcome, facts=facts | gpu) if job.rehearsal else outcome
    except Exception as error:
        return step_error(error)


def run_in_group(config: dict[str, Any]) -> None:
    """Ray Train's loop function: it runs the jobs that the driver posts, one after another, until it posts None."""
    import ray
    import ray.train.torch
    import torch

    def report(epoch: Facts) -> None:
        # In this mode it does not wait for the controller's next poll.
        ray.train.report(epoch, checkpoint_upload_mode=ray.train.CheckpointUploadMode.ASYNC)

    mailbox, leads = config["mailbox"], ray.train.get_context().get_world_rank() == 0
    device = "cpu" if not config["gpus"] else str(ray.train.torch.get_device()) if torch.cuda.is_available() else "cuda"
    for turn in itertools.count():
        message = ray.get(mailbox.wait_for.remote(f"job {turn}"))
        if message is None:
            return
        torch.set_num_threads(config["threads"])
        outcome = attempt(message, device, report)
        if isinstance(outcome, StepError):
            if not is_lost_peer(outcome):
                ray.get(mailbox.put.remote(f"outcome {turn}", outcome))
            raise RuntimeError(outcome.cause)
        if leads:
            ray.get(mailbox.put.remote(f"outcome {turn}", outcome))
        gc.collect()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()  # the GPU may be shared


class Mailbox:
    """Between the driver and one group of workers. Unlike a file, it works when the disk is full."""

    def __init__(self) -> None:
        self.letters: dict[str, Any] = {}
        self.arrivals: dict[str, asyncio.Event] = defaultdict(asyncio.Event)

    async def put(self, name: str, letter: Any) -> None:
        self.letters.setdefault(name, letter)
        self.arrivals[name].set()

    async def wait_for(self, name: str) -> Any:
        await self.arrivals[name].wait()
        return self.letters[name]
