"""What a file of weights says about its own training and prompts."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ecgclip_core.model.header import stored_header
from ecgclip_core.model.lineage import Lineage
from ecgclip_core.model.supervision import ON_LABELS, ON_REPORTS, UNKNOWN
from ecgclip_core.text.prompts import Prompts


def lineage_of(weights: str | Path) -> Lineage:
    header = stored_header(weights)
    if "lineage" in header:
        return Lineage.model_validate(header["lineage"])
    known = {one.words: one for one in (ON_REPORTS, ON_LABELS)}
    return Lineage(
        supervision=known.get(header.get("supervision", ""), UNKNOWN), synthetic=bool(header.get("synthetic"))
    )


def prompts_of(weights: str | Path) -> Prompts | None:
    """Those that it was exported with. A file of ecgclip 0.1.0 has only the main task's, already in their templates."""
    header: dict[str, Any] = stored_header(weights)
    if "prompt_settings" in header or "prompts" not in header:
        return Prompts(**header["prompt_settings"]) if "prompt_settings" in header else None
    prompts = Prompts(templates=header["templates"], relative=header["relative"])
    before, _, after = prompts.filled(["\0"])[0][0].partition("\0")
    phrases = {
        name: [texts[0].removeprefix(before).removesuffix(after) for texts in filled]
        for name, filled in header["prompts"].items()
    }
    return prompts.changed({"phrases": {"superclass": phrases}})
