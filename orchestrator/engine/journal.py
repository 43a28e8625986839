"""Each study's latest plan and how far it is: what `status` shows, and what `gc` must keep."""

from __future__ import annotations

import datetime
import re
from collections.abc import Collection, Iterable
from typing import Any

from orchestrator.engine.lease import live_drivers
from orchestrator.engine.plan import Node, Plan, differences
from orchestrator.engine.store import Store

Journal = dict[str, Any]
_FILE = re.compile(r"(.+-[0-9a-f]{6})\.json")


def journal_of(plan: Plan, name: str, selected: Iterable[Node], about: dict[str, Any]) -> Journal:
    """`name` is the same for runs that supersede each other."""
    chosen = set(selected)
    steps = [
        {
            "id": node.id,
            "stamp": node.stamp,
            "name": node.name,
            "state": node.state,
            "share": node.progress.get("share"),
            "cause": node.cause,
            "selected": node in chosen,
        }
        for node in plan.nodes.values()
    ]
    updated = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
    return about | {"name": name, "updated": updated, "steps": steps}


def write_journal(store: Store, journal: Journal) -> None:
    store.plans.write_json(f"{journal['name']}.json", journal)


def read_journal(store: Store, name: str) -> Journal | None:
    """None if it is missing or damaged."""
    found = store.plans.read_json(f"{name}.json")
    return found if isinstance(found, dict) and found.keys() >= {"name", "updated", "steps", "lease"} else None


def plan_names(store: Store) -> list[str]:
    return [found[1] for name in store.plans.names() if (found := _FILE.fullmatch(name))]


def journals(store: Store) -> list[Journal]:
    """Oldest first. Steps of a driver that has died are shown as stopped."""
    live = live_drivers(store)
    found = [journal for name in plan_names(store) if (journal := read_journal(store, name))]
    for journal in found:
        journal["active"] = journal.pop("lease") in live
        for step in journal["steps"]:
            if step["state"] == "running" and not journal["active"]:
                step["state"] = "stopped"
    return sorted(found, key=lambda journal: datetime.datetime.fromisoformat(journal["updated"]))


def carried_over(earlier: Journal | None, absent: Collection[str]) -> list[dict[str, list[str]]]:
    """Results of the plan that is superseded, which stay wanted while data that it had is away."""
    if earlier is None:
        return []
    carried = [entry for entry in earlier.get("carried", ()) if any(name in absent for name in entry["while_absent"])]
    if lost := sorted(set(absent) - set(earlier.get("absent", ()))):
        carried.append({"while_absent": lost, "ids": [step["id"] for step in earlier["steps"]]})
    return carried


def wanted_by(journal: Journal) -> set[str]:
    carried = (result_id for entry in journal.get("carried", ()) for result_id in entry["ids"])
    return {*carried, *(step["id"] for step in journal["steps"])}


def explain_changes(plan: Plan, study: str, preset: str) -> None:
    """Says why a step is stale where the study's last run had a step of that name with other settings or data."""
    earlier = [journal for journal in journals(plan.store) if (journal["study"], journal["preset"]) == (study, preset)]
    before = {step["name"]: step["id"] for journal in earlier[-1:] for step in journal["steps"]}
    for node in plan.nodes.values():
        if node.result is None and not node.stale and before.get(node.name, node.id) != node.id:
            manifest = plan.store.manifest(before[node.name])
            node.stale = differences(manifest["identity"], node.identity) if manifest else ""
