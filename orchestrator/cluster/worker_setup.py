"""Runs first in every Ray worker."""

from ecgclip_core.allocator import collect_rarely, keep_freed_memory


def set_up() -> None:
    collect_rarely()
    keep_freed_memory()
