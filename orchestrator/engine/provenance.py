"""What ran a result: versions, the commit and the machine."""

from __future__ import annotations

import os
import platform
import socket
import subprocess
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

PACKAGES = (
    "ecgclip",
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "tokenizers",
    "peft",
    "numpy",
    "scipy",
    "pywavelets",
    "wfdb",
    "ray",
    "mlflow",
)


def installed_version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


@cache
def library_versions() -> dict[str, str]:
    """Of those that this machine has."""
    found = {package: installed_version(package) for package in PACKAGES[1:]}
    return {"python": platform.python_version()} | {name: one for name, one in found.items() if one != "not installed"}


@cache
def versions() -> dict[str, str]:
    found = {"ecgclip": installed_version("ecgclip")} | library_versions()
    checkout = Path(__file__).resolve().parents[2]
    if (checkout / ".git").exists():
        described = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=12"]
        found["commit"] = subprocess.run(described, capture_output=True, text=True).stdout.strip()
    return found


@cache
def process_space() -> str:
    """Equal for two processes only if each can look the other up by its id."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {round(psutil.boot_time())} {namespace.readlink() if namespace.exists() else ''}"


def process_identity() -> str:
    return f"{process_space()} {os.getpid()}"


@cache
def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    names = (
        [line for line in cpuinfo.read_text().splitlines() if line.startswith("model name")] if cpuinfo.exists() else []
    )
    return names[0].partition(":")[2].strip() if names else platform.processor() or platform.machine()


def hardware(device: str) -> str:
    return sys.modules["torch"].cuda.get_device_name(device) if device.startswith("cuda") else f"{processor()} core"
