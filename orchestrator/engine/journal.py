"""Each study's latest plan and how far it is: what `status` shows, and what `gc` must keep."""

from __future__ import annotations

import datetime
from collections.abc import Iterable
from typing import Any

from orchestrator.engine.lease import holders
from orchestrator.engine.plan import Node, Plan, differences
from orchestrator.engine.store import Store


def write_journal(plan: Plan, name: str, selected: Iterable[Node], about: dict[str, Any]) -> None:
    """`name` is the same for runs that supersede each other."""
    chosen = set(selected)
    steps = [
        {
            "id": node.id,
            "name": node.name,
            "state": node.state,
            "share": node.progress.get("share"),
            "cause": node.cause,
        }
        | {"selected": node in chosen}
        for node in plan.nodes.values()
    ]
    updated = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    plan.store.plans.write_json(f"{name}.json", about | {"name": name, "updated": updated, "steps": steps})


def journals(store: Store) -> list[dict[str, Any]]:
    """Oldest first. Steps of a driver that has died are shown as stopped."""
    live = holders(store)
    found = sorted(
        filter(None, map(store.plans.read_json, store.plans.names())), key=lambda journal: journal["updated"]
    )
    for journal in found:
        journal["active"] = journal.pop("lease") in live
        for step in journal["steps"]:
            if step["state"] == "running" and not journal["active"]:
                step["state"] = "stopped"
    return found


def explain_changes(plan: Plan, study: str, preset: str) -> None:
    """Says why a step is stale where the study's last run had a step of that name with other settings or data."""
    earlier = [journal for journal in journals(plan.store) if (journal["study"], journal["preset"]) == (study, preset)]
    before = {step["name"]: step["id"] for journal in earlier[-1:] for step in journal["steps"]}
    for node in plan.nodes.values():
        if node.result is None and not node.stale and before.get(node.name, node.id) != node.id:
            manifest = plan.store.manifest(before[node.name])
            node.stale = differences(manifest["identity"], node.identity) if manifest else ""
