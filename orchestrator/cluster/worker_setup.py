"""Runs first in every Ray worker."""

import gc

from ecgclip_core.allocator import keep_freed_memory


def set_up() -> None:
    # Importing PyTorch and transformers makes millions of objects; collecting less often saves seconds of each start.
    gc.set_threshold(200_000, 20, 50)
    keep_freed_memory()
