"""Connects to the cluster that the job was submitted to, or starts a private one that makes no outside connection."""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
import shutil
import site
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ecgclip_core.errors import InputError
from orchestrator.engine.redaction import redacted
from orchestrator.engine.scheduler import WAITS_FOR_CLUSTER
from orchestrator.engine.symbols import OWN_PACKAGES, source_file

EVERYWHERE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a late call would start a second, unguarded cluster
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # a job ends one poll after its last step
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "DISABLE_SAFETENSORS_CONVERSION": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds loopback only
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_worker_niceness": "0",
    "RAY_enable_metrics_collection": "false",
}
OBJECT_STORE_BYTES = 256 << 20  # results go through the store, so Ray's own holds only job descriptions


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def _snapshot(modules: Iterable[str], folder: Path) -> list[str]:
    """Copies the code that workers will run. Edits during a run then reach none, and nodes need only the libraries."""
    for package in OWN_PACKAGES:
        top = source_file(package)
        assert top is not None
        shutil.copytree(top.parent, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in modules:
        parts = module.split(".")
        for depth in range(1, len(parts) + 1):
            file = source_file(".".join(parts[:depth]))
            if file and file.exists() and parts[0] not in (*OWN_PACKAGES, "__main__"):
                target = folder.joinpath(*parts[: depth if file.name == "__init__.py" else depth - 1], file.name)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, target)
    return [str(entry) for entry in sorted(folder.iterdir())]


@contextlib.contextmanager
def ray_session(user_modules: Iterable[str], *, tuned: bool = True) -> Iterator[None]:
    address = os.environ.get("RAY_ADDRESS")
    embedded = address in (None, "", "local")
    if address and address.startswith(("ray://", "http")):
        raise InputError(
            f"RAY_ADDRESS is {redacted(address)}, but the driver must run on the cluster. Use `ray job submit`."
        )
    for name, value in (EVERYWHERE | EMBEDDED if embedded else EVERYWHERE).items():
        os.environ.setdefault(name, value)  # before Ray is imported
    import ray

    with tempfile.TemporaryDirectory(prefix="ecgclip-") as scratch:
        variables = {name: os.environ[name] for name in EVERYWHERE}
        options: dict[str, Any] = {"address": address}
        private: dict[str, str] = {}
        if embedded:
            # Ray asks cloud metadata addresses at start unless this file is in its home folder.
            Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
            private = {"HOME": scratch, "PYTHONUSERBASE": site.getuserbase()}
            variables["HOME"] = str(Path.home())
            os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
            options = {"address": "local", "include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES}
        job_variables = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")
        runtime_env = {
            "py_modules": _snapshot(user_modules, Path(scratch, "code")),
            # Ray refuses a variable that the submitted job sets too.
            "env_vars": {name: value for name, value in variables.items() if f'"{name}"' not in job_variables},
        } | ({"worker_process_setup_hook": "orchestrator.cluster.worker_setup.set_up"} if tuned else {})
        try:
            with _environment(private):
                ray.init(**options, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.WARNING)
        except ConnectionError as error:
            raise InputError(
                f"No Ray cluster answers at RAY_ADDRESS={address}. Start one, or unset it. ({error})"
            ) from None
        try:
            yield
        finally:
            # A thread that touches Ray after its shutdown kills the process. With work abandoned, the end of the process
            # ends the job instead.
            if not any(thread.name == WAITS_FOR_CLUSTER for thread in threading.enumerate()):
                ray.shutdown()
