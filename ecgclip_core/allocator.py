"""Memory settings for processes that ecgclip owns."""

from __future__ import annotations

import ctypes
import gc
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the system, only to fault its pages in on the next step."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(M_MMAP_THRESHOLD, 256 << 20)
        library.mallopt(M_TRIM_THRESHOLD, 512 << 20)


def collect_rarely() -> None:
    """Importing PyTorch, transformers or MLflow makes millions of objects, and collecting among them takes seconds."""
    gc.set_threshold(200_000, 20, 50)
