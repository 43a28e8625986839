"""What goes into a result's id: settings, the contents of data, and the code that will run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import HIDDEN, remember
from ecgclip_core.settings import Component, Settings
from orchestrator.engine.digests import Checksums
from orchestrator.engine.revisions import code_of, counted, first_code, reason_for
from orchestrator.engine.sources import is_own
from orchestrator.engine.step import Data, Step
from orchestrator.engine.user_code import Fingerprint, UserCode

THEIRS = "your "  # before the name of a class whose digest is of the user's code
_FOR_A_LIBRARY = ("options", "processor")


def canonical(
    value: Any, checksums: Checksums, fields: Callable[[Settings], dict[str, Any]] = dict, name: Any = ""
) -> Any:
    """A setting as JSON, with checksums for paths. `fields` gives those of each group of settings that are to count."""
    if isinstance(value, Step):
        return "input"
    if isinstance(value, Data):
        return f"sha256:{value.digest}"
    if isinstance(value, SecretStr) or (isinstance(value, Path) and str(value) == HIDDEN):
        return HIDDEN
    remember(name, value)
    if isinstance(value, Path):
        return f"sha256:{checksums.of(value)}"
    if isinstance(value, Settings):
        value = ({"kind": type(value).__name__} if isinstance(value, Component) else {}) | fields(value)
    if isinstance(value, Mapping):
        return {key: canonical(item, checksums, fields, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [canonical(item, checksums, fields, name) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"A setting holds {value!r}. Settings must be numbers, text, paths, or lists and mappings of those."
    )


@dataclass(frozen=True)
class Identity:
    settings: Any
    code: dict[str, str]
    theirs: dict[str, list[Fingerprint]]  # by the name of the user's class
    paths: dict[Path, str]  # those that its settings hold, with their checksums


def leaves(values: Any) -> list[Any]:
    """Without what is within other settings."""
    inner = values.values() if isinstance(values, Mapping) else values if isinstance(values, list | tuple) else None
    return [values] if inner is None else [leaf for value in inner for leaf in leaves(value)]


def fingerprints_of(owner: Any, values: dict[str, Any], user_code: UserCode) -> list[Fingerprint]:
    """Of a step or a group of settings, if it is the user's or if its options name a file."""
    kind = type(owner)
    if not is_own(kind.__module__):
        texts = [one for one in leaves(values) if isinstance(one, str)]  # a step's may name files
        return [
            user_code.fingerprint(
                kind.__name__, owner if not isinstance(owner, Step) else [kind, *texts] if texts else kind
            )
        ]
    options = (user_code.fingerprint(name, values[name]) for name in _FOR_A_LIBRARY if values.get(name))
    return [fingerprint for fingerprint in options if fingerprint.files]


def identity_of(step: Step, user_code: UserCode) -> Identity:
    checksums, kinds, theirs = user_code.checksums, {type(step)}, dict[str, list[Fingerprint]]()
    paths: dict[Path, str] = {}
    theirs |= {"patches": [user_code.patches]} if user_code.patches else {}

    def meet(owner: Any, values: dict[str, Any]) -> dict[str, Any]:
        kinds.add(kind := type(owner))
        paths.update({one: checksums.of(one) for one in leaves(values) if isinstance(one, Path) and str(one) != HIDDEN})
        if found := fingerprints_of(owner, values, user_code):
            theirs.setdefault(kind.__name__, []).extend(found)
        return counted(kind, values)

    settings = canonical(meet(step, step.arguments()), checksums, lambda owner: meet(owner, dict(owner)))
    own: frozenset[type] = frozenset(kind for kind in kinds if is_own(kind.__module__))
    code = dict(first_code(own))
    for kind in own:
        code |= {name: value for name, value in code_of(kind).items() if name not in step.spared}
    code |= {THEIRS + name: " ".join(one.digest for one in found) for name, found in theirs.items()}
    return Identity(settings, code, theirs, paths)


def code_and_files_of(kind: type, code: Mapping[str, str], settings: Any) -> list[str]:
    """One component's part of an identity. It is empty for ecgclip's own at their first revision, without files."""
    names = {base.__name__ for base in kind.__mro__}
    own = [
        (name, how) for name, how in code.items() if name.split()[0] in names and how.startswith(("raised", "edited"))
    ]
    files = [value for value in leaves(settings) if isinstance(value, str) and value.startswith("sha256:")]
    return [*map(" ".join, sorted(own)), *filter(None, [code.get(THEIRS + kind.__name__)]), *files]


def changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))


def code_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Why two identities with equal settings and inputs differ, in words."""
    names, reasons = changed(old["code"], new["code"]), []
    for name in (name.removeprefix(THEIRS) for name in names if name.startswith(THEIRS) and name in new["code"]):
        if "parts" not in old:
            reasons.append(f"ecgclip 0.1.0 made it, and did not follow all that {name} depends on")
        elif parts := changed(old["parts"].get(name, {}), new["parts"].get(name, {})):
            reasons.append(f"your {name} changed ({', '.join(parts[:4])})")
        else:
            reasons.append(f"your {name} changed")
    ours = [name for name in names if not name.startswith(THEIRS)]
    reasons += [f"this version of ecgclip gives other numbers: {why}" for name in ours if (why := reason_for(name))]
    edited = [name for name in ours if not reason_for(name)]
    if edited and not (reasons and "parts" not in old):
        reasons.append(f"the code of {', '.join(edited[:4])} changed")
    return "; ".join(reasons) or "a file that its options name changed"
