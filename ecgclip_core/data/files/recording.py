"""What every reader returns: a file's samples and what the file says about them, not yet checked."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ecgclip_core.errors import InputError

MAX_FILE_MB = 256


@dataclass(frozen=True, eq=False)
class Recording:
    signal: np.ndarray  # [samples, channels] or transposed
    rate_hz: float | None = None
    leads: Sequence[str] | None = None
    units: Sequence[str | None] | None = None


def checked_size(path: str | Path, limit_mb: int = MAX_FILE_MB) -> int:
    """The size in bytes of an ordinary file that is neither empty nor past the limit."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise InputError("it is not an ordinary file")
    if status.st_size == 0:
        raise InputError("the file is empty")
    if status.st_size > limit_mb * 1_000_000:
        raise InputError(f"the file is past the limit of {limit_mb} MB for its kind. Cut the record into parts")
    return status.st_size
