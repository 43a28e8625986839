"""The text that each training ECG is paired with."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ecgclip_core.settings import Component
from ecgclip_core.text.glossary import ABBREVIATIONS

if TYPE_CHECKING:
    from polars import DataFrame


class Captions(Component):
    """Each record's report, in lower case. No label is read."""

    expand_abbreviations: bool = True
    glossary: dict[str, str] = {}  # the user's own abbreviations, beside or instead of the built-in ones

    def sources(self, records: DataFrame) -> list[str]:
        """What each record's caption is made from. Only this enters a model's id, so it is all that training can see."""
        return records["report"].to_list()

    def supervision(self) -> str:
        return "zero-shot, trained on reports"

    def __call__(self, reports: Sequence[str]) -> list[str]:
        captions = [" ".join(report.lower().split()) for report in reports]
        if not self.expand_abbreviations:
            return captions
        glossary = ABBREVIATIONS | {short.lower(): long.lower() for short, long in self.glossary.items()}
        longest_first = sorted(glossary, key=len, reverse=True)
        pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")
        return [pattern.sub(lambda found: glossary[found[0]], caption) for caption in captions]

    def describe(self) -> str:
        return f"each record's report, abbreviations {'expanded' if self.expand_abbreviations else 'as written'}"
