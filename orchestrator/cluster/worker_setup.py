"""Runs first in every Ray worker."""

import gc


def set_up() -> None:
    # Importing PyTorch and transformers makes millions of objects; collecting less often saves seconds of each start.
    gc.set_threshold(200_000, 20, 50)
