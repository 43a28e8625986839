"""Says what an error means for the user, and whether another try can help."""

from __future__ import annotations

import errno
import re
import traceback

from ecgclip_core.errors import InputError, PausedError
from orchestrator.engine.folder import is_passing
from orchestrator.engine.outcome import StepError

LESS_MEMORY = (
    "Set train.accumulate=2 or more, which keeps the whole batch in the loss, or train.gradient_checkpointing=true."
)
SUPPORTED = (
    "PyTorch from PyPI needs NVIDIA driver 580 or later and a T4 or newer card; docs/cluster.md has other builds."
)
# What no second try mends, with the way out. PyTorch begins these and the loss of a peer alike with "NCCL error".
_SET_UP = {
    r"driver on your system is too old|driver version is insufficient|Found no NVIDIA driver|no GPUs found"
    r"|No CUDA GPUs are available|not compiled with CUDA|driver/library version mismatch|unsupported display driver"
    r"|CUDA driver initialization failed|NCCL built in": f"PyTorch cannot use this GPU. {SUPPORTED}",
    r"no kernel image is available": f"This build of PyTorch has no code for this GPU. {SUPPORTED}",
    r"shared memory segment|/dev/shm/nccl|/dev/shm runs out": "/dev/shm is too small for the GPUs to exchange data. Enlarge it, as with "
    "docker's --shm-size=8g, or set NCCL_SHM_DISABLE=1 on the nodes.",
    r"Duplicate GPU detected": "Two workers were given the same GPU. Do not tell Ray of more GPUs than the node has.",
    r"no socket interface found|socketStartConnect|socketPollConnect|Unable to find address for": "The workers cannot "
    "reach each other. Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME on the nodes to the interface that joins them.",
}
_LOST_PEER = re.compile(
    r"gloo.*(closed|reset) by peer|gloo/transport.*(Read error|Broken pipe|writev)|ncclRemoteError"
    r"|remote process exited|NCCL communicator was aborted|Connection closed by (remote )?peer",
    re.DOTALL,
)
_DIED = re.compile(r"ActorDiedError|ActorUnavailable|WorkerCrashed|actor died|worker died|process has died|node.* died")


def _line_with(pattern: str, text: str) -> str:
    found = [line.strip() for line in text.splitlines() if re.search(pattern, line)]
    return found[-1][:300] if found else ""


def set_up_fault(text: str) -> str:
    """Why a GPU or the link between workers cannot work, with the library's own words, or ""."""
    return next(
        (f"{advice} ({line})" for pattern, advice in _SET_UP.items() if (line := _line_with(pattern, text))), ""
    )


def last_words(text: str) -> str:
    """The line of a traceback or a log that says what went wrong. NCCL puts that at the end of a long message."""
    nccl = re.findall(r"Last error:\s*\n(.+)", text)
    return nccl[-1].strip() if nccl else _line_with(r"\w(Error|Exception)\b.*: ", text) or _line_with(r"\S", text)


def is_lost_peer(error: StepError) -> bool:
    """Then the cause is in another worker."""
    return error.fault == "step" and bool(_LOST_PEER.search(error.cause))


def step_error(error: Exception) -> StepError:
    """For an error that a step's own code raised."""
    text, trace = f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))
    if isinstance(error, PausedError):
        return StepError("It was paused.", trace, "paused")
    if isinstance(error, InputError):
        return StepError(str(error), trace)
    if re.search(r"(CUDA|GPU|Cuda).*out of memory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED", text):
        return StepError(f"The GPU is out of memory. {LESS_MEMORY}", trace, "gpu memory")
    if "busy or unavailable" in text:
        return StepError("Another process holds the GPU, which is set to serve only one.", trace, "gpu memory")
    if isinstance(error, MemoryError) or "out of memory" in text.lower() or "can't allocate memory" in text:
        return StepError(f"Out of memory. {LESS_MEMORY}", trace, "memory")
    if isinstance(error, RuntimeError | ValueError | AssertionError) and (fault := set_up_fault(text)):
        return StepError(fault, trace)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or re.search("No space left|quota exceeded", text):
        return StepError(
            "The store's disk is full. Make room, for instance with `ecgclip gc`, and run the study again.", trace
        )
    if is_passing(error):
        return StepError(f"The store or the data could not be reached ({error}).", trace, "passing")
    if "Last error:" in text and not _LOST_PEER.search(text):
        return StepError(f"NCCL failed: {last_words(text)}", trace)
    return StepError(text, trace)


def ray_error(text: str) -> StepError:
    """For an error that Ray raised: a step's own are returned, so it is about the workers or their start."""
    if "OutOfMemoryError" in text:
        return StepError(f"Out of memory: Ray stopped its worker. {LESS_MEMORY}", text, "memory")
    if fault := set_up_fault(text):
        return StepError(fault, text)
    if _DIED.search(text) or _LOST_PEER.search(text):
        return StepError("A worker ended without an error: it crashed, was killed, or lost its node.", text, "passing")
    return StepError(f"Ray could not run it ({last_words(text)}).", text, "passing")
