"""A study's settings beside those of the published recipe."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from orchestrator.records import Setting

Flat = Mapping[str, Any]


def setting_text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)


def configuration(ours: Sequence[Flat], theirs: Sequence[Flat] = (), stated: Collection[str] = ()) -> list[Setting]:
    """`theirs` has the published recipe for each of `ours`. It gives the `stated` settings, and ecgclip assumes the rest."""
    lines = []
    for name in dict.fromkeys(name for settings in ours for name in settings):
        value, expected = (
            " / ".join(dict.fromkeys(setting_text(s[name]) for s in side if name in s)) for side in (ours, theirs)
        )
        if value == expected != "null":
            lines.append(Setting(name=name, value=value, source="published" if name in stated else "assumed"))
        elif expected and value != expected:
            lines.append(Setting(name=name, value=value, source="changed", published=expected, stated=name in stated))
        elif value != "null":
            lines.append(Setting(name=name, value=value, source="own"))
    return lines
