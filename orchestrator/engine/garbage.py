"""What in a store no study's latest plan uses."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator.engine.journal import journals
from orchestrator.engine.store import Store


@dataclass(frozen=True)
class Garbage:
    path: str  # inside the store
    label: str
    reason: str
    bytes: int


def garbage(store: Store, forgotten: frozenset[str] = frozenset()) -> list[Garbage]:
    """`forgotten` names plans that no longer count."""
    used = {step["id"] for journal in journals(store) if journal["name"] not in forgotten for step in journal["steps"]}
    found = [(f"plans/{name}.json", name, "forgotten") for name in sorted(forgotten)]
    for result_id in store.results.names():
        manifest = store.manifest(result_id)
        label = manifest["label"] if manifest else ""
        if manifest is None or result_id not in used:
            found.append((f"results/{result_id}", label, "no plan uses it" if manifest else "unfinished"))
        else:
            replaced = set((store.results / result_id).names()) - {"manifest.json", manifest["attempt"]}
            found += [(f"results/{result_id}/{name}", label, "replaced") for name in sorted(replaced)]
    found += [(f"work/{name}", "", "checkpoints that no plan uses") for name in store.work.names() if name not in used]
    return [
        Garbage(path, label, reason, 0 if reason == "forgotten" else sum((store.root / path).sizes().values()))
        for path, label, reason in found
    ]
