"""Whether each node can do a study's work: it sees the store and the data, has the models, and its GPUs compute."""

from __future__ import annotations

import contextlib
import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ecgclip_core.errors import InputError
from orchestrator.cluster.causes import last_words, set_up_fault
from orchestrator.cluster.remote import pretending
from orchestrator.cluster.supply import Origin, on_node, supply
from orchestrator.cluster.unpromised import free_resources
from orchestrator.engine.folder import Folder

TOKEN = "driver"
STUDY = "study"
SMALL_SHARED_MEMORY = 512 << 20  # Docker gives a container 64 MiB
DEVICE_TIMEOUT_S = 180
Verdict = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    about: str  # a node, a model or the study
    check: str
    verdict: Verdict
    detail: str

    def sentence(self) -> str:
        return self.detail if self.about == STUDY else f"The {self.about}, {self.check}: {self.detail}"


@dataclass(frozen=True)
class Wanted:
    folder: Folder  # of the store, in which the driver has written TOKEN
    files: Sequence[str]
    origin: Origin
    devices: Literal["none", "gpus", "all"]  # which to try. With "none", the driver's own node is passed over


Result = tuple[str, Verdict, str]


def _store(folder: Folder) -> Result:
    advice = "Put it in a shared folder, or at an s3:// URI for which every node has credentials."
    try:
        if TOKEN not in folder.names():
            return "store", "problem", f"It cannot see the store. {advice}"
        folder.write(socket.gethostname(), b"")
    except OSError as error:
        return "store", "problem", f"It cannot use the store ({error}). {advice}"
    return "store", "ok", "It can read and write."


def _data(files: Sequence[str]) -> Result:
    for file in files:
        path = Path(file) if Path(file).exists() else Path(f"{file}.hea")  # a WFDB record is named without its suffix
        try:
            next(path.iterdir(), None) if path.is_dir() else path.open("rb").close()
        except OSError as error:
            return "data", "problem", f"It cannot read {file} ({error.strerror}). Every node needs it at that path."
    return "data", "ok", f"It can read the {len(files)} files that were tried."


def _models(origin: Origin) -> Result:
    try:
        copied = supply(origin.folders, origin)
    except InputError as error:
        return "pretrained models", "problem", str(error)
    names = ", ".join(copied or sorted(model.repository for model in origin.folders))
    return "pretrained models", "ok", f"It got {names} from the driver." if copied else f"It has {names}."


def _shared_memory(gpus: int) -> Iterator[Result]:
    if Path("/dev/shm").is_dir():
        free = shutil.disk_usage("/dev/shm").free
        if free < SMALL_SHARED_MEMORY and gpus > 1:
            advice = "GPUs may exchange data through it. Enlarge it, as with docker's --shm-size=8g."
            yield "shared memory", "warning", f"/dev/shm has only {free / 1e6:,.0f} MB free. {advice}"
        else:
            yield "shared memory", "ok", f"/dev/shm has {free / 1e9:.1f} GB free."


def _failure(process: subprocess.Popen[bytes], errors: str) -> str:
    if process.returncode == -signal.SIGBUS:
        return set_up_fault("A bus error, as when /dev/shm runs out")
    if process.returncode < 0:
        return f"It crashed with {signal.Signals(-process.returncode).name}. {last_words(errors)}"
    return set_up_fault(errors) or last_words(errors)


def try_devices(kind: str, count: int, timeout_s: float = DEVICE_TIMEOUT_S) -> list[Result]:
    """A process for each device. The first that fails ends the others, which would wait for it."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as files:
        logs = [[Path(folder, f"{rank}.{stream}") for stream in ("out", "err")] for rank in range(count)]
        program = [sys.executable, "-m", "ecgclip_core.training.device_check", kind]
        processes = [
            subprocess.Popen(
                [*program, str(rank), str(count), f"{folder}/rendezvous"],
                stdout=files.enter_context(out.open("w")),
                stderr=files.enter_context(err.open("w")),
            )
            for rank, (out, err) in enumerate(logs)
        ]
        deadline, codes = time.monotonic() + timeout_s, list[int | None]([None])
        while None in codes and not any(codes) and time.monotonic() < deadline:
            time.sleep(0.1)
            codes = [process.poll() for process in processes]
        for process in processes:
            process.kill()
        said = [[json.loads(line) for line in out.read_text().splitlines() if line[:2] == '{"'] for out, _ in logs]
        failed = next((rank for rank, code in enumerate(codes) if code), None)
        cause = "" if failed is None else _failure(processes[failed], logs[failed][1].read_text())
    device = "CUDA" if kind == "cuda" else "PyTorch"
    if failed is None and None in codes:
        failed = min(range(count), key=lambda rank: len(said[rank]))
        cause = f"It did not end in {timeout_s:.0f} s."
        cause += (
            " Where GPUs hang on each other's memory, NCCL_P2P_DISABLE=1 on the node helps." if said[failed] else ""
        )
    if failed is not None and not said[failed]:
        return [(device, "problem", f"{'GPU' if kind == 'cuda' else 'Process'} {failed}: {cause}")]
    names = "; ".join(lines[0]["device"] for lines in said if lines)
    works: Result = device, "ok", f"A product and a convolution are right on: {names}."
    if failed is not None:
        return [works, ("all-reduce", "problem", cause)]
    return [works, ("all-reduce", "ok", f"{said[0][1]['bytes_per_s'] / 1e9:.1f} GB/s among {count}.")]


def check_this_node(wanted: Wanted, gpus: int) -> list[Result]:
    results = [_store(wanted.folder)]
    results += [_data(wanted.files)] if wanted.files else []
    results += [_models(wanted.origin)] if wanted.origin.folders else []
    if wanted.devices == "all" or (wanted.devices == "gpus" and gpus):
        results += _shared_memory(gpus)
        results += try_devices("cuda" if gpus and not pretending() else "cpu", gpus or 2)
    return results


def check_nodes(nodes: Sequence[dict[str, Any]], wanted: Wanted) -> list[Finding]:
    """All at once. GPUs that other jobs hold are left alone."""
    import ray
    from ray.exceptions import RayError

    check, findings = ray.remote(num_cpus=0, max_calls=1)(check_this_node), []
    asked = []
    for node in nodes:
        node_id, name = node["NodeID"], f"node {node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
        gpus = int(free_resources(node_id).get("GPU", 0)) if wanted.devices != "none" else 0
        if wanted.devices != "none" and (held := int(node["Resources"].get("GPU", 0)) - gpus):
            findings.append(Finding(name, "CUDA", "warning", f"{held} of its GPUs are in use, and were not tried."))
        if wanted.devices != "none" or node_id != wanted.origin.node_id:
            asked.append(
                (name, check.options(num_gpus=gpus, scheduling_strategy=on_node(node_id)).remote(wanted, gpus))
            )
    for name, answer in asked:
        try:
            findings += [Finding(name, *result) for result in ray.get(answer)]
        except RayError as error:
            findings.append(
                Finding(name, "ecgclip", "problem", f"It cannot run ecgclip's code: {last_words(str(error))}")
            )
    return sorted(findings, key=lambda finding: finding.about)
