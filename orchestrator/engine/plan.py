"""Turns steps into nodes: equal steps become one, and each is looked up in the store."""

from __future__ import annotations

import os
import secrets
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import publishable
from ecgclip_core.settings import flat
from orchestrator.engine.digests import Checksums, digest
from orchestrator.engine.identity import THEIRS, changed, code_differences, identity_of
from orchestrator.engine.progress import PROGRESS
from orchestrator.engine.provenance import process_identity
from orchestrator.engine.shipment import Shipment
from orchestrator.engine.sources import read_sources
from orchestrator.engine.step import Facts, Step
from orchestrator.engine.store import Result, Store
from orchestrator.engine.surroundings import variables_in
from orchestrator.engine.user_code import Fingerprint, UserCode

State = Literal["cached", "to run", "running", "done", "failed", "blocked", "cancelled", "stopped"]
STAMP = "stamp.json"


@dataclass(eq=False)
class Node:
    """`id` is KIND-SHAPE-CODE. The shape covers settings and data; results that differ only in code share it.

    `stamp` tells apart two runs of one id. It changes when a step is forced or is not repeatable, and a result counts
    only while its inputs have the stamps that it was made from.
    """

    step: Step
    id: str
    identity: dict[str, Any]
    inputs: tuple[Node, ...]
    stamp: str = ""
    result: Result | None = None
    state: State = "to run"
    stale: str = ""  # why an earlier result no longer serves
    kept: tuple[str, ...] = ()  # the flags by which such a result serves all the same
    cause: str = ""  # of a failure
    progress: Facts = field(default_factory=dict)
    elsewhere: str = ""  # the driver that is running it, if that is another
    refused_stamp: str | None = None  # of the result that --force replaces; "" if there is none
    theirs: frozenset[Fingerprint] = frozenset()  # the user's code that it or its inputs hold
    paths: dict[Path, str] = field(default_factory=dict)  # that its own settings hold, with their checksums

    @property
    def name(self) -> str:
        return f"{self.step.kind} {self.step.label}"

    @property
    def shape(self) -> str:
        return self.id.rpartition("-")[0]

    @property
    def input_stamps(self) -> list[str]:
        return [source.stamp for source in self.inputs]

    def their_files(self) -> dict[Path, str]:
        return {path: checksum for one in self.theirs for path, (_, checksum) in one.files.items()}

    def take(self, result: Result) -> None:
        self.result, self.id, self.stamp, self.state = result, result.manifest["id"], result.manifest["stamp"], "cached"


def matches(patterns: Iterable[str], *names: str) -> bool:
    """Case is ignored, and a name that is spelt out matches even if it holds brackets."""
    lower = [name.lower() for name in names]
    return any(pattern.lower() == name or fnmatchcase(name, pattern.lower()) for pattern in patterns for name in lower)


class Plan:
    """`reserve` waits until this driver alone has the thing of that name."""

    def __init__(
        self,
        store: Store,
        *,
        force: Sequence[str] = (),
        keep_stale: bool = False,
        keep_edited: Sequence[str] = (),
        reserve: Callable[[str], None] = lambda name: None,
    ) -> None:
        self.store, self.force, self.keep_stale, self.keep_edited = store, force, keep_stale, keep_edited
        self.checksums, self._reserve = Checksums(store.local / "cache"), reserve
        self.user_code = UserCode(self.checksums, store.local)
        self.nodes: dict[str, Node] = {}  # inputs before the steps that use them
        self._of_step: dict[Step, Node] = {}
        self._of_own_id: dict[str, Node] = {}
        self._shipments: dict[frozenset[Fingerprint], Shipment] = {}
        self._list_store()

    def _list_store(self) -> None:
        self._started = set(self.store.work.names())
        self._stored: dict[str, list[str]] = defaultdict(list)
        for result_id in self.store.results.names():
            self._stored[result_id.rpartition("-")[0]].append(result_id)

    def reserve(self, name: str) -> None:
        self._reserve(name)
        self._list_store()

    def node(self, step: Step) -> Node:
        if step not in self._of_step:
            self._of_step[step] = self._resolve(step)
        return self._of_step[step]

    def to_run(self, targets: Iterable[Step]) -> list[Node]:
        """What the targets lack, inputs first. An input that only cached results needed is not made again."""
        found: dict[Node, None] = {}

        def visit(node: Node) -> None:
            if node.result is None and node not in found:
                for source in node.inputs:
                    visit(source)
                found[node] = None

        for target in targets:
            visit(self.node(target))
        return list(found)

    def shipment(self, node: Node) -> Shipment:
        if node.theirs not in self._shipments:
            sources = read_sources()
            variables = variables_in(source for _, source in sources.values())
            variables |= {name: value for one in node.theirs for name, value in one.variables.items()}
            sources.pop("__main__", None)
            bindings = list(dict.fromkeys(binding for one in node.theirs for binding in one.bindings))
            path = [os.path.abspath(folder) for folder in sys.path]
            self._shipments[node.theirs] = Shipment(
                process_identity(), os.getcwd(), path, sources, variables, bindings, self.user_code.patching
            )
        return self._shipments[node.theirs]

    def _resolve(self, step: Step) -> Node:
        inputs = tuple(self.node(source) for source in step.inputs())
        found = identity_of(step, self.user_code)
        shape = f"{step.kind}-{digest([found.settings, [source.shape for source in inputs]])[:16]}"
        input_ids = [source.id for source in inputs]
        own_id = f"{shape}-{digest([found.code, input_ids])[:10]}"
        if own_id in self._of_own_id:
            return self._of_own_id[own_id]

        parts = {name: {k: v for one in ones for k, v in one.parts.items()} for name, ones in found.theirs.items()}
        identity = {"settings": found.settings, "inputs": input_ids, "code": found.code, "parts": parts}
        theirs = frozenset(one for ones in found.theirs.values() for one in ones)
        theirs = theirs.union(*(source.theirs for source in inputs))
        node = Node(step, own_id, identity, inputs, theirs=theirs, paths=found.paths)
        if matches(self.force, step.kind, node.name, own_id):
            node.stale, node.refused_stamp = "forced", (self.store.manifest(own_id) or {}).get("stamp", "")
        else:
            self._look_up(node)
        if node.result is None:
            self._set_stamp(node, may_have_begun=own_id in self._started)
        if node.id in self.nodes:
            raise InputError(
                f'"{self.nodes[node.id].name}" and "{node.name}" differ only in your code, so --keep-edited cannot tell '
                "which of them made the stored result. Leave it out."
            )
        self.nodes[node.id] = self._of_own_id[own_id] = node
        return node

    def _set_stamp(self, node: Node, *, may_have_begun: bool) -> None:
        stamps, work = node.input_stamps, self.store.work / node.id
        begun = work.read_json(STAMP) if may_have_begun else None
        is_begun = bool(begun) and begun["inputs"] == stamps  # type: ignore[index]
        if node.step.repeatable and node.refused_stamp is None:
            node.stamp = digest(stamps)[:12]
        else:
            node.stamp = begun["stamp"] if begun and is_begun else secrets.token_hex(6)
        node.progress = (is_begun and work.read_json(PROGRESS)) or {}

    def catch_up(self, node: Node) -> None:
        """For a node whose inputs are done: takes over what any driver has done of it since it was planned."""
        result = self.store.result(node.id)
        manifest = result.manifest if result else {}
        if result and manifest["input_stamps"] == node.input_stamps and manifest["stamp"] != node.refused_stamp:
            node.take(result)
        else:
            self._set_stamp(node, may_have_begun=True)

    def _look_up(self, node: Node) -> None:
        stamps = node.input_stamps
        if node.id in self._stored[node.shape]:
            result = self.store.result(node.id)
            if result and result.manifest["input_stamps"] == stamps:
                node.take(result)
                return
            if result or self.store.manifest(node.id):
                node.stale = "an input is made anew" if result else "a file is missing or cut short"
                return
        others = filter(None, map(self.store.result, self._stored[node.shape]))
        for other in sorted(others, key=lambda result: result.manifest["finished"], reverse=True):
            old = other.manifest["identity"]
            node.stale = node.stale or differences(old, node.identity)
            if old["inputs"] == node.identity["inputs"] and other.manifest["input_stamps"] == stamps:
                node.kept = self._flags_that_keep(old, node.identity)
                if node.kept:
                    node.take(other)
                    return

    def _flags_that_keep(self, old: dict[str, Any], new: dict[str, Any]) -> tuple[str, ...]:
        """Empty unless every difference is accepted."""
        names = changed(old["code"], new["code"])
        edited = [name.removeprefix(THEIRS) for name in names if name.startswith(THEIRS) and name in new["code"]]
        if edited and "parts" not in old:  # format 1 also listed the definitions that the user's code reached
            names = [name for name in names if name in new["code"]]
        ours = [name for name in names if not name.startswith(THEIRS)]
        if (ours and not self.keep_stale) or not set(edited) <= set(self.keep_edited):
            return ()
        return (*(["--keep-stale"] if ours else []), *(f"--keep-edited {name}" for name in edited))


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Why two identities differ, in words."""
    if settings := changed(*(flat(publishable(side["settings"])) for side in (old, new))):
        return f"{', '.join(settings[:4])} changed"
    return "an input changed" if old["inputs"] != new["inputs"] else code_differences(old, new)
