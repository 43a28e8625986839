"""Turns steps into nodes: equal steps become one, and each is looked up in the store."""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from ecgclip_core.settings import flat
from orchestrator.engine.identity import Checksums, canonical, code_of, digest
from orchestrator.engine.progress import PROGRESS
from orchestrator.engine.step import Facts, Step
from orchestrator.engine.store import Result, Store

State = Literal["cached", "to run", "running", "done", "failed", "blocked", "cancelled", "stopped"]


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
    stamp: str
    result: Result | None
    state: State
    stale: str = ""  # why an earlier result no longer serves
    kept_stale: bool = False
    cause: str = ""  # of a failure
    progress: Facts = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.step.kind} {self.step.label}"

    @property
    def shape(self) -> str:
        return self.id.rpartition("-")[0]


def matches(patterns: Iterable[str], *names: str) -> bool:
    """Case is ignored, and a name that is spelt out matches even if it holds brackets."""
    lower = [name.lower() for name in names]
    return any(pattern.lower() == name or fnmatchcase(name, pattern.lower()) for pattern in patterns for name in lower)


class Plan:
    def __init__(self, store: Store, *, force: Sequence[str] = (), keep_stale: bool = False) -> None:
        self.store, self.force, self.keep_stale = store, force, keep_stale
        self.checksums = Checksums(store.local / "cache")
        self.nodes: dict[str, Node] = {}  # inputs before the steps that use them
        self._of_step: dict[Step, Node] = {}
        self._started = set(store.work.names())
        self._stored: dict[str, list[str]] = defaultdict(list)
        for result_id in store.results.names():
            self._stored[result_id.rpartition("-")[0]].append(result_id)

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

    def _resolve(self, step: Step) -> Node:
        inputs = tuple(self.node(source) for source in step.inputs())
        classes: set[type] = {type(step)}
        settings = canonical(step.arguments(), self.checksums, classes)
        identity = {
            "settings": settings,
            "inputs": [source.id for source in inputs],
            "code": code_of(frozenset(classes)),
        }
        shape = f"{step.kind}-{digest([settings, [source.shape for source in inputs]])[:16]}"
        result_id = f"{shape}-{digest([identity['code'], identity['inputs']])[:10]}"
        if result_id in self.nodes:
            return self.nodes[result_id]

        stamps = [source.stamp for source in inputs]
        node = Node(step, result_id, identity, inputs, digest(stamps)[:12], None, "to run")
        forced = matches(self.force, step.kind, node.name, result_id)
        if forced:
            node.stale = "forced"
        else:
            self._look_up(node, stamps)
        if node.result:
            node.id, node.stamp, node.state = node.result.manifest["id"], node.result.manifest["stamp"], "cached"
        elif forced or not step.repeatable:
            begun = (self.store.work / result_id).read_json("stamp.json") if result_id in self._started else None
            node.stamp = begun["stamp"] if begun and begun["inputs"] == stamps else secrets.token_hex(6)
            node.progress = (begun and (self.store.work / result_id).read_json(PROGRESS)) or {}
        return self.nodes.setdefault(node.id, node)

    def _look_up(self, node: Node, stamps: list[str]) -> None:
        if node.id in self._stored[node.shape]:
            result = self.store.result(node.id)
            if result and result.manifest["input_stamps"] == stamps:
                node.result = result
                return
            if result or self.store.manifest(node.id):
                node.stale = "an input is made anew" if result else "a file is missing or cut short"
                return
        others = filter(None, map(self.store.result, self._stored[node.shape]))
        for other in sorted(others, key=lambda result: result.manifest["finished"], reverse=True):
            node.stale = node.stale or differences(other.manifest["identity"], node.identity)
            same_inputs = other.manifest["identity"]["inputs"] == node.identity["inputs"]
            if self.keep_stale and same_inputs and other.manifest["input_stamps"] == stamps:
                node.result, node.kept_stale = other, True
                return


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Why two identities differ, in words."""

    def changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
        return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))

    if settings := changed(flat(old["settings"]), flat(new["settings"])):
        return f"{', '.join(settings[:4])} changed"
    if old["inputs"] != new["inputs"]:
        return "an input changed"
    return f"the code of {', '.join(changed(old['code'], new['code'])[:4])} changed"
