"""What in a store no study's latest plan uses. The store's folder may also hold the user's files, which are left."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ecgclip_core.errors import InputError
from orchestrator.engine.journal import plan_names, read_journal, wanted_by
from orchestrator.engine.store import MANIFEST, RESULT_ID, Store

_SCRATCH = re.compile(r"(checkup|ray)-[0-9a-f]{8}|tune-.+-[0-9a-f]{16}")


@dataclass(frozen=True)
class Garbage:
    path: str  # inside the store
    label: str
    reason: str
    bytes: int


def _wanted(store: Store, forgotten: frozenset[str]) -> set[str]:
    wanted = set()
    for name in sorted(set(plan_names(store)) - forgotten):
        if (journal := read_journal(store, name)) is None:
            raise InputError(
                f"The plan {store.plans}/{name}.json is damaged, so gc cannot tell which results it needs. "
                f"Run that study again, or give it up: ecgclip gc --forget {name}"
            )
        wanted |= wanted_by(journal)
    return wanted


def _holds_the_users_files(store: Store, result_id: str) -> bool:
    manifest, attempts = store.manifest(result_id), set(store.attempts(result_id))
    listed = {f"{manifest['attempt']}/{name}" for name in manifest["files"]} if manifest else set()
    attempts -= {manifest["attempt"]} if manifest else set()
    names = (name for name in (store.results / result_id).sizes() if "/." not in f"/{name}")
    return any(name != MANIFEST and name not in listed and name.partition("/")[0] not in attempts for name in names)


def garbage(store: Store, forgotten: frozenset[str] = frozenset()) -> list[Garbage]:
    """`forgotten` names plans that no longer count."""
    used = _wanted(store, forgotten)
    found = [(f"plans/{name}.json", name, "forgotten") for name in sorted(forgotten)]
    for result_id in filter(RESULT_ID.fullmatch, store.results.names()):
        manifest = store.manifest(result_id)
        label = manifest["label"] if manifest else ""
        if manifest is None or result_id not in used:
            if not _holds_the_users_files(store, result_id):
                found.append((f"results/{result_id}", label, "no plan uses it" if manifest else "unfinished"))
        else:
            replaced = set(store.attempts(result_id)) - {manifest["attempt"]}
            found += [(f"results/{result_id}/{name}", label, "replaced") for name in sorted(replaced)]
    for name in store.work.names():
        if RESULT_ID.fullmatch(name) and name not in used:
            found.append((f"work/{name}", "", "checkpoints that no plan uses"))
        elif _SCRATCH.fullmatch(name):
            found.append((f"work/{name}", "", "left by a driver"))
    return [Garbage(path, label, reason, store.root.size_of(path)) for path, label, reason in found]
