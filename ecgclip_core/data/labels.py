"""Labels as people write them: several to a cell, in any letter case."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ecgclip_core.data.cohort import SUPERCLASSES

CODE = re.compile(r"[1-9]\d{5,17}")  # of SNOMED CT


def split_labels(cell: str) -> list[str]:
    """Labels apart at `;`, `,`, `|` or line breaks, also as a printed list. Spaces part only codes and superclasses."""
    labels: list[str] = []
    for part in re.split(r"""[;,|\n]|['"]\s+['"]""", re.sub(r"^[\[{](.*)[\]}]$", r"\1", cell.strip(), flags=re.S)):
        label = " ".join(part.strip().strip("'\"").split())
        words = [word.removesuffix(".0") for word in re.split(r"[ +/&]+", label)]
        labels += words if all(word.upper() in SUPERCLASSES or CODE.fullmatch(word) for word in words) else [label]
    return list(dict.fromkeys(filter(None, labels)))


def class_names(labels: Iterable[str]) -> dict[str, str]:
    """Case-folded name -> the spelling to show. Superclasses come first, in their usual order, then the alphabet's."""
    spellings = {label.casefold(): label for label in sorted(set(labels), reverse=True)}
    usual = {name.casefold(): name for name in SUPERCLASSES if name.casefold() in spellings}
    return usual | {key: spellings[key] for key in sorted(spellings) if key not in usual}
