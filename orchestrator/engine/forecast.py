"""How long steps will take, judged from earlier results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from statistics import median
from typing import Any

from orchestrator.engine.digests import digest
from orchestrator.engine.plan import Node


class Forecast:
    def __init__(self, manifests: Iterable[dict[str, Any] | None] = ()) -> None:
        self.rates: dict[tuple[str, str], list[float]] = defaultdict(list)
        for manifest in filter(None, manifests):
            self.learn(manifest)

    def learn(self, manifest: dict[str, Any]) -> None:
        key = manifest["id"].partition("-")[0], manifest["pace"]["key"]
        self.rates[key].append(manifest["seconds"] / max(manifest["pace"]["amount"], 1))

    def seconds(self, node: Node) -> float | None:
        """For what is left of the step. None if nothing of its pace has run before."""
        pace, amount = node.step.pace()
        rates = self.rates.get((node.step.kind, digest(pace)[:12]))
        return median(rates) * amount * (1 - node.progress.get("share", 0)) if rates else None


def duration_text(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"
