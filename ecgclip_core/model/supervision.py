"""What a model's training read."""

from __future__ import annotations

from typing import NamedTuple


class Supervision(NamedTuple):
    words: str = ""
    reads_labels: bool | None = None  # None: it is not known, or there is no training


ON_REPORTS = Supervision("zero-shot, trained on reports", False)
ON_LABELS = Supervision("label-supervised", True)
UNKNOWN = Supervision("of unknown supervision")
