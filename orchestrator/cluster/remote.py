"""What runs inside Ray's workers."""

from __future__ import annotations

import asyncio
import errno
import gc
import itertools
import os
import pickle
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ecgclip_core.errors import InputError
from orchestrator.engine.folder import Folder
from orchestrator.engine.provenance import hardware
from orchestrator.engine.scheduler import Outcome, StepError
from orchestrator.engine.step import Job, ShardedStep

PRETEND_GPUS = "ECGCLIP_PRETEND_GPUS"
LOST_PEER = ("gloo/transport", "nccl error", "nccl communicator", "closed by peer", "reset by peer")


def step_error(error: Exception) -> StepError:
    cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    if isinstance(error, MemoryError) or "out of memory" in cause.lower() or "can't allocate memory" in cause:
        cause = "Out of memory. Lower train.batch_size, or set train.gradient_checkpointing=true."
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause = "The store's disk is full. Make room, for instance with `ecgclip gc`, and run the study again."
    return StepError(cause, "".join(traceback.format_exception(error)))


def pretending() -> bool:
    """For trying GPU scheduling without GPUs: Ray hands out pretended ones, and the work is done on CPUs."""
    return os.environ.get(PRETEND_GPUS) == "1"


def _usable(device: str) -> str:
    if device == "cpu" or pretending():
        return "cpu"
    import torch

    if not torch.cuda.is_available():
        raise InputError(
            "Ray gave this step a GPU, but PyTorch cannot use it. Install a CUDA build that fits the driver."
        )
    return device


def _attempt(parcel: bytes, device: str, work: Callable[[Job], Any]) -> Outcome | StepError:
    """The step's own errors are returned, so that whatever Ray raises means a lost worker."""
    started = time.perf_counter()
    try:
        job: Job = pickle.loads(parcel)  # from this run's driver, through Ray; never from the store
        job.device = _usable(device)
        facts = work(job)
        return Outcome(facts, time.perf_counter() - started, hardware(job.device))
    except Exception as error:
        return step_error(error)


def run_whole(parcel: bytes, gpus: int) -> Outcome | StepError:
    return _attempt(parcel, "cuda" if gpus else "cpu", lambda job: job.step.run(job))


def run_parts(batch: dict[str, Any], parcel: bytes) -> dict[str, Any]:
    """One row for each batch: its seconds, or its error."""

    def work(job: Job) -> None:
        assert isinstance(job.step, ShardedStep)
        for part in batch["id"]:
            job.step.run_part(job, int(part))

    outcome = _attempt(parcel, "cpu", work)
    if isinstance(outcome, StepError):
        return {"seconds": [0.0], "hardware": [""], "cause": [outcome.cause], "trace": [outcome.trace]}
    return {"seconds": [outcome.seconds], "hardware": [outcome.hardware], "cause": [""], "trace": [""]}


def run_in_group(config: dict[str, Any]) -> None:
    """Ray Train's loop function: it runs the jobs that the driver posts, one after another, until it posts None."""
    import ray
    import ray.train.torch
    import torch

    mailbox, leads = config["mailbox"], ray.train.get_context().get_world_rank() == 0
    device = "cpu" if not config["gpus"] else str(ray.train.torch.get_device()) if torch.cuda.is_available() else "cuda"
    for turn in itertools.count():
        parcel = ray.get(mailbox.wait_for.remote(f"job {turn}"))
        if parcel is None:
            return
        torch.set_num_threads(config["threads"])
        outcome = _attempt(parcel, device, lambda job: job.step.run(job))
        if isinstance(outcome, StepError):
            if not any(sign in outcome.cause.lower() for sign in LOST_PEER):
                ray.get(mailbox.put.remote(f"outcome {turn}", outcome))
            raise RuntimeError(outcome.cause)
        if leads:
            ray.get(mailbox.put.remote(f"outcome {turn}", outcome))
        gc.collect()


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


def what_is_hidden(leases: Folder, lease: str, files: list[str]) -> str:
    """What this node cannot see of the store and the data, or ""."""
    try:
        if lease not in leases.names():
            return "the store"
    except OSError as error:
        return f"the store ({error})"
    # A WFDB record is named without its suffix.
    return next(
        (f"the data ({file})" for file in files if not (Path(file).exists() or Path(f"{file}.hea").exists())), ""
    )
