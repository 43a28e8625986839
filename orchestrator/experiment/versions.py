"""The versions of the libraries that made a study's results, which need not be today's or all the same."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from orchestrator.engine.plan import Node, Plan
from orchestrator.records import StudyRecord, Table

_COMPUTE = ("torch", "torchvision", "timm", "transformers", "tokenizers", "numpy", "scipy", "pywavelets", "peft")


def _versions(node: Node) -> dict[str, str]:
    return node.result.manifest["provenance"].get("versions", {}) if node.result else {}


def _text(counts: Counter[tuple[str, str]]) -> str:
    """`counts` is of versions with the kinds of step that they made."""
    kinds: dict[str, list[str]] = defaultdict(list)
    for (version, kind), count in counts.items():
        kinds[version].append(f"{count} {kind}")
    if len(kinds) == 1:
        return next(iter(kinds))
    return "; ".join(f"{version} for {', '.join(steps)}" for version, steps in sorted(kinds.items()))


def _mixed(nodes: Iterable[Node]) -> set[str]:
    """The libraries of which two like steps behind these had different versions."""
    found, behind = defaultdict[tuple[str, str], set[str]](set), list(nodes)
    for node in behind:
        behind += [source for source in node.inputs if source not in behind]
        for library in _versions(node).keys() & _COMPUTE:
            found[library, node.step.kind].add(_versions(node)[library])
    return {
        f"{library} ({', '.join(sorted(versions))})" for (library, _), versions in found.items() if len(versions) > 1
    }


def _noted(table: Table, plan: Plan) -> Table:
    rows, libraries = dict[str, None](), set[str]()
    for cell in table.cells:
        if cell.sides and (mixed := _mixed(plan.nodes[name] for name in cell.results if name in plan.nodes)):
            rows[cell.row], libraries = None, libraries | mixed
    if not rows:
        return table
    note = (
        f"The results that are compared in {', '.join(rows)} were made with different versions of "
        f"{', '.join(sorted(libraries))}, which may account for part of a difference. --force makes them again."
    )
    return table.model_copy(update={"notes": (*table.notes, note)})


def with_versions(study: StudyRecord, plan: Plan) -> StudyRecord:
    counts: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for node in plan.nodes.values():
        for library, version in _versions(node).items():
            counts[library][version, node.step.kind] += 1
    is_mixed = any(len({version for version, _ in counts.get(library, ())}) > 1 for library in _COMPUTE)
    tables = tuple(_noted(table, plan) for table in study.tables) if is_mixed else study.tables
    provenance = {library: _text(found) for library, found in counts.items()}
    return study.model_copy(update={"provenance": provenance, "tables": tables})
