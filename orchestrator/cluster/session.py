"""Connects to the cluster that the job was submitted to, or starts a private one that makes no outside connection."""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
import site
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import redacted
from orchestrator.cluster import allocation, unpromised
from orchestrator.cluster.allocation import OBJECT_STORE_BYTES
from orchestrator.engine.sources import write_own_files

EVERYWHERE = unpromised.EVERYWHERE | {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "DISABLE_SAFETENSORS_CONVERSION": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "USE_HUB_KERNELS": "NO",  # also for the models that a user's own component loads
}
PRIVATE = unpromised.PRIVATE | {"RAY_AUTH_MODE": "token"}
LOOPBACK = unpromised.LOOPBACK | {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


@dataclass(frozen=True)
class Session:
    node_id: str  # of the driver's node
    private: bool
    has_dashboard: bool


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def snapshot(folder: Path) -> list[str]:
    """ecgclip as it was hashed, for the workers. Edits during a run then reach none, and nodes need only the libraries."""
    return list(map(str, write_own_files(folder)))


def _address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    if address and address.startswith(("ray://", "http")):
        raise InputError(
            f"RAY_ADDRESS is {redacted(address)}, but the driver must run on the cluster. Use `ray job submit`."
        )
    return None if address in ("", "local") else address


def is_private() -> bool:
    """Whether a study starts a cluster of its own."""
    return _address() is None


def prepare_environment() -> None:
    """Before Ray or the Hub's client is imported."""
    _address()
    for name, value in EVERYWHERE.items():
        os.environ.setdefault(name, value)


def connect(code: list[str], scratch: Path, *, tuned: bool = True) -> Session:
    """`code` comes from `snapshot`, and `scratch` must last as long as the connection."""
    prepare_environment()
    address, others = _address(), list[str]()
    variables = {name: os.environ[name] for name in EVERYWHERE}
    options: dict[str, Any] = {"address": address}
    at_start: dict[str, str] = {}
    if address is None:
        options = {"address": "local", "include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES}
        if allocation.in_job():
            options, others = options | allocation.limits(), allocation.other_nodes()
        for name, value in (PRIVATE if others else PRIVATE | LOOPBACK).items():
            os.environ.setdefault(name, value)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        unpromised.keep_from_cloud_metadata(scratch)
        at_start = {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}
        variables["HOME"] = str(Path.home())
    if others:
        options[unpromised.NODE_ADDRESS] = head = allocation.head_address(others[0])
        at_start |= allocation.interface_variables(head)
    import ray

    runtime_env = {
        "py_modules": code,
        # Ray refuses a variable that the submitted job sets too.
        "env_vars": {name: value for name, value in variables.items() if not unpromised.is_set_by_the_job(name)},
    } | ({"worker_process_setup_hook": "orchestrator.cluster.worker_setup.set_up"} if tuned else {})
    try:
        with _environment(at_start):
            context = ray.init(**options, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.WARNING)
    except ConnectionError as error:
        raise InputError(
            f"No Ray cluster answers at RAY_ADDRESS={address}. Start one, or unset it. ({error})"
        ) from None
    if context.dashboard_url:
        os.environ.setdefault(unpromised.TRACKS_TRAIN_RUNS, "1")
    if others:
        allocation.join(others, context.address_info["gcs_address"])
    return Session(ray.get_runtime_context().get_node_id(), address is None, bool(context.dashboard_url))
