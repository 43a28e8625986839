"""The texts are those of PyTorch, NCCL, Arrow, safetensors and Ray."""

import errno

import pytest
from safetensors import SafetensorError

from orchestrator.cluster.causes import is_lost_peer, ray_error, step_error
from orchestrator.cluster.node_checks import Wanted, check_this_node, try_devices
from orchestrator.cluster.supply import Origin
from orchestrator.engine.folder import Folder

NCCL = (
    "NCCL error in: /pytorch/torch/csrc/distributed/c10d/NCCLUtils.cpp:94, {}, NCCL version 2.28.9\n{}\nLast error:\n{}"
)
NO_SHM = NCCL.format(
    "unhandled system error (run with NCCL_DEBUG=INFO for details)",
    "ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.",
    "Error while creating shared memory segment /dev/shm/nccl-Ab3 (size 9637888), error: No space left on device (28)",
)
OLD_DRIVER = NCCL.format(
    "unhandled cuda error",
    "ncclUnhandledCudaError: Call to CUDA function failed.",
    "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'",
)
GONE = NCCL.format("remote process exited or there was a network error", "ncclRemoteError: A call failed.", "")
GLOO = (
    "[/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:538] Read error [127.0.0.1]:4127: Connection reset by peer"
)
S3 = "When uploading part for key 'a' in bucket 'b': AWS Error NETWORK_CONNECTION: curlCode: 56, Connection reset by peer"


@pytest.mark.parametrize(
    ("error", "fault", "words"),
    [
        (RuntimeError(NO_SHM), "step", "/dev/shm is too small"),
        (RuntimeError(OLD_DRIVER), "step", "driver 580"),
        (RuntimeError("The NVIDIA driver on your system is too old (found version 12020)."), "step", "version 12020"),
        (RuntimeError("CUDA error: no kernel image is available for execution on the device"), "step", "T4 or newer"),
        (
            RuntimeError(NCCL.format("internal error", "ncclInternalError", "Bootstrap failed")),
            "step",
            "Bootstrap failed",
        ),
        (RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"), "gpu memory", "train.accumulate"),
        (
            RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"),
            "gpu memory",
            "Another process",
        ),
        (MemoryError(), "memory", "Out of memory"),
        (OSError(S3), "passing", "could not be reached"),
        (OSError("AWS Error ACCESS_DENIED during PutObject"), "step", "ACCESS_DENIED"),
        (OSError(errno.EDQUOT, "Disk quota exceeded"), "step", "disk is full"),
        (SafetensorError("I/O error: No space left on device (os error 28)"), "step", "disk is full"),
        (FileNotFoundError(errno.ENOENT, "No such file", "/dev/shm/store/a"), "step", "No such file"),
        (ValueError("/dev/shm/data/a.hea is malformed"), "step", "ValueError: /dev/shm/data"),
    ],
)
def test_an_error_is_given_its_true_cause(error, fault, words):
    found = step_error(error)
    assert (found.fault, is_lost_peer(found)) == (fault, False) and words in found.cause
    assert ("memory" in fault) >= ("of memory" in found.cause)


@pytest.mark.parametrize("text", [GONE, GLOO])
def test_a_lost_peer_is_not_the_steps_fault(text):
    assert is_lost_peer(step_error(RuntimeError(text)))
    assert ray_error(f"WorkerGroupError: RuntimeError: {text}").fault == "passing"


def test_a_failure_of_rays_start_of_nccl_is_not_retried_and_an_unknown_one_keeps_its_words():
    start = "ControllerError: Training failed\nValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!"
    assert (ray_error(start).fault, "no GPUs found" in ray_error(start).cause) == ("step", True)
    assert "libfoo.so" in ray_error("Traceback:\n  File x\nImportError: libfoo.so is missing\n").cause


def test_a_node_says_whether_it_lacks_the_store_or_the_data(tmp_path):
    wanted = Wanted(Folder.at(tmp_path / "store"), [str(tmp_path / "00001_lr")], Origin("", {}), "none")

    def problems():
        return [check for check, verdict, _ in check_this_node(wanted, 0) if verdict != "ok"]

    assert problems() == ["store", "data"]
    wanted.folder.write("driver", b"")
    assert problems() == ["data"]
    (tmp_path / "00001_lr.hea").touch()
    assert problems() == []


@pytest.mark.slow
def test_a_device_check_that_hangs_is_ended_and_says_so():
    ((_, verdict, detail),) = try_devices("cpu", 2, timeout_s=0.2)
    assert verdict == "problem" and "did not end" in detail
