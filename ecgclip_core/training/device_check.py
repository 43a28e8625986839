"""Tries a device and an all-reduce. It is a program of its own, since either may hang or crash its process.

python -m ecgclip_core.training.device_check cuda|cpu RANK COUNT FILE
"""

from __future__ import annotations

import json
import sys
import time

import torch
import torch.distributed as distributed

REDUCED_BYTES = 64 << 20


def tried_device(device: torch.device) -> str:
    """Its name, once cuBLAS and cuDNN have given the right sums on it."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    ones = torch.ones(2, 8, 16, 16, device=device, dtype=torch.float16 if device.type == "cuda" else torch.float32)
    if (ones @ ones).mean().item() != 16 or torch.nn.functional.conv2d(ones, ones[..., :3, :3]).mean().item() != 72:
        raise ArithmeticError(f"{device} gives wrong sums.")
    if device.type != "cuda":
        return "CPU"
    free, total = torch.cuda.mem_get_info(device)
    return f"{torch.cuda.get_device_name(device)} with {free / 1e9:.0f} of {total / 1e9:.0f} GB free"


def reduced_bytes_per_s(device: torch.device, rank: int, count: int, rendezvous: str) -> float:
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, f"file://{rendezvous}", rank=rank, world_size=count)
    for _ in range(2):  # the first connects
        values, started = torch.full((REDUCED_BYTES // 4,), rank + 1.0, device=device), time.perf_counter()
        distributed.all_reduce(values)
        if not bool((values == count * (count + 1) / 2).all()):
            raise ArithmeticError("An all-reduce gives wrong sums.")
        seconds = time.perf_counter() - started
    distributed.destroy_process_group()
    return REDUCED_BYTES / seconds


def main(kind: str, rank: int, count: int, rendezvous: str) -> None:
    """Prints a line of JSON after each part, so that a failure can be told from the last one."""
    device = torch.device(kind, rank) if kind == "cuda" else torch.device(kind)
    print(json.dumps({"device": tried_device(device)}), flush=True)
    print(json.dumps({"bytes_per_s": reduced_bytes_per_s(device, rank, count, rendezvous)}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
