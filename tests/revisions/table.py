"""The table of revisions as today's code would have it, and what two runs of the miniature studies say of it."""

import dataclasses
import importlib
import json
import pkgutil

from ecgclip_core.settings import Settings, plain
from orchestrator.engine.own_code import code_digest
from orchestrator.engine.sources import is_own, subclasses
from orchestrator.engine.step import Step


def own_classes():
    for package in ("ecgclip_core", "orchestrator.steps"):
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
    found = {kind for base in (Settings, Step) for kind in subclasses(base) if is_own(kind.__module__)}
    assert len({kind.__name__ for kind in found}) == len(found), "the table knows classes by their names"
    return {kind.__name__: kind for kind in sorted(found, key=lambda kind: kind.__name__)}


def defaults(kind):
    """Of each setting. One that has none is `...`."""
    if issubclass(kind, Step):
        fields = (field for field in dataclasses.fields(kind) if field.name in kind.argument_names())
        return {field.name: ... if field.default is dataclasses.MISSING else field.default for field in fields}
    return {name: ... if field.is_required() else field.get_default() for name, field in kind.model_fields.items()}


def current_table(earlier):
    """A setting that is new is taken to give the earlier behaviour at its default."""
    table = {}
    for name, kind in own_classes().items():
        settings = defaults(kind)
        entry = {"settings": list(settings)} | earlier.get(name, {}) | {"code": code_digest(kind)}
        new = {
            key: plain(value) for key, value in settings.items() if key not in entry["settings"] and value is not ...
        }
        added = new | entry.pop("added", {})
        table[name] = entry | ({"added": added} if added else {})
    return table


def raised(name, entry, why):
    revisions = entry.get("revisions", {})
    return entry | {"revisions": revisions | {f"{name} {len(revisions) + 2}": why}}


def text_of(table):
    lines = (f" {json.dumps(name)}: {json.dumps(entry, sort_keys=True)}" for name, entry in table.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def differences(before, now):
    """Each maps the shape of a step to its id, its name and digests of its outputs. Inputs come first."""
    problems = []
    for shape, old in before.items():
        new = now.get(shape)
        if new is None:
            problems.append(f"{old['name']} has other settings or data, so users' results like it would be made again.")
        elif new["id"] == old["id"] and new["outputs"] != old["outputs"]:
            names = [
                name for name in old["outputs"] | new["outputs"] if old["outputs"].get(name) != new["outputs"].get(name)
            ]
            problems.append(f"{new['name']} gives another {', '.join(names[:3])} under the same id.")
    return problems
