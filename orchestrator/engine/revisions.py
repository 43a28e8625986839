"""ecgclip's own code enters ids by revision, so that an upgrade reruns only what it changes the numbers of.

revisions.json has an entry for each step and each class of settings. Code whose digest is not the entry's was edited
after the table was made, and counts by that digest.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cache, reduce
from operator import or_
from pathlib import Path
from typing import Any

from ecgclip_core.settings import plain
from orchestrator.engine.own_code import code_digest
from orchestrator.engine.sources import is_own

TABLE = Path(__file__).parents[1] / "revisions.json"
FIRST_REVISIONS = TABLE.with_name("first_revisions.json")


@dataclass(frozen=True)
class Entry:
    code: str = ""
    settings: list[str] = field(default_factory=list)  # those that it had from the start
    added: dict[str, Any] = field(default_factory=dict)  # a later setting -> the value that gives the earlier behaviour
    revisions: dict[str, str] = field(default_factory=dict)  # each one after the first -> which numbers it changes


@cache
def table() -> dict[str, Entry]:
    return {name: Entry(**entry) for name, entry in json.loads(TABLE.read_bytes()).items()}


def _entries(kind: type) -> list[Entry]:
    return [table().get(base.__name__, Entry()) for base in kind.__mro__ if is_own(base.__module__)]


@cache
def code_of(kind: type) -> dict[str, str]:
    """What a class of ecgclip's adds to an id: nothing while it is at its first revision."""
    raised = {revision: "raised" for entry in _entries(kind) for revision in entry.revisions}
    unedited = code_digest(kind) == _entries(kind)[0].code
    return raised if unedited else raised | {kind.__name__: f"edited {code_digest(kind)}"}


def reason_for(revision: str) -> str | None:
    return next((entry.revisions[revision] for entry in table().values() if revision in entry.revisions), None)


@cache
def _added(kind: type) -> dict[str, Any]:
    return {name: value for entry in reversed(_entries(kind)) for name, value in entry.added.items()}


def counted(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    """Without the later settings that have the value which gives the earlier behaviour."""
    added = _added(kind)
    return {name: value for name, value in values.items() if name not in added or plain(value) != added[name]}


@cache
def _first_revisions() -> dict[str, Any]:
    return json.loads(FIRST_REVISIONS.read_bytes())


@cache
def first_code(kinds: frozenset[type]) -> dict[str, str]:
    """The digests by which ecgclip 0.1.0 knew these classes. They never change, so its results keep their ids.

    In the file, a class has a bit for each symbol.
    """
    bits = reduce(or_, (int(_first_revisions()["classes"].get(kind.__name__, "0"), 16) for kind in kinds), 0)
    found: dict[str, list[str]] = {}
    for at, symbol in enumerate(_first_revisions()["symbols"]):
        if bits >> at & 1:
            name, _, value = symbol.partition(" ")
            found.setdefault(name, []).append(value)
    return {name: " ".join(values) for name, values in found.items()}
